"""Why a file cannot be read, in words for a person."""

from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext_lazy as _

from agentenkit.conf import config
from agentenkit.errors import Refused

PROBLEMS = {
    "kind": _(
        "“%(name)s” is not a kind of file that can be read. Images (such as JPEG, PNG and HEIC), PDF, Word, Excel, "
        "PowerPoint, OpenDocument and text files can."
    ),
    "not_installed": _("“%(name)s” is a kind of file that this site is not set up to read."),
    "empty": _("“%(name)s” is empty."),
    "no_text": _("“%(name)s” has no text. If it is a scan, attach it as an image."),
    "damaged": _("“%(name)s” is damaged or incomplete."),
    "encoding": _("“%(name)s” could not be decoded. If it is text, save it as UTF-8."),
    "encrypted": _("“%(name)s” is protected by a password."),
    "pages": _("“%(name)s” is an image with several pages. Save it as a PDF."),
    "bytes": _("“%(name)s” is larger than the limit of %(bytes)s."),
    "chars": _("“%(name)s” is longer than the limit of %(chars)s characters."),
    "count": _("“%(name)s” is one file too many. A message may have %(count)s files at most."),
    "unpacked": _("“%(name)s” is too large once it is unpacked."),
    "slow": _("“%(name)s” could not be read within the limit of %(seconds)s seconds."),
    "busy": _("“%(name)s” cannot be read right now. Please try again in a moment."),
}
REASONS = dict.fromkeys(("bytes", "chars", "count", "unpacked", "slow"), "too_large") | {"busy": "unavailable"}


def describe(problem: str, name: str) -> str:
    limits = config()
    return PROBLEMS[problem] % {
        "name": name,
        "bytes": filesizeformat(limits.max_upload_bytes),
        "chars": limits.max_text_file_chars,
        "count": limits.max_uploads,
        "seconds": f"{limits.max_file_seconds:g}",
    }


class Unreadable(Refused):
    """`problem` is a key of `PROBLEMS`."""

    def __init__(self, problem: str, name: str) -> None:
        super().__init__(describe(problem, name), reason=REASONS.get(problem, "invalid"))
        self.problem, self.name = problem, name

    def __reduce__(self) -> tuple[type["Unreadable"], tuple[str, str]]:
        return type(self), (self.problem, self.name)
