"""The thumbs under an answer, as a fragment of their own."""

from agentenkit.models import Feedback
from agentenkit.ui.fragments import Viewer, swap


def fragment(
    viewer: Viewer, thread_id: object, entry_id: object, given: Feedback | None, *, ask_why: bool = False
) -> str:
    """With `ask_why`, a thumbs down unfolds the comment's form."""
    target = f"#ak-{entry_id}-feedback"
    html = viewer.render("entries/feedback", thread_id=thread_id, entry_id=entry_id, feedback=given)
    unfolds = ask_why and given and given.rating == Feedback.Rating.DOWN
    return swap("innerHTML", target, html) + (swap("expand", f"{target} details") if unfolds else "")
