"""What a model is sent for a file of the conversation."""

import logging

from agentenkit.llm.types import Media
from agentenkit.models import Attachment
from agentenkit.parts import File, Text
from agentenkit.utils import values

logger = logging.getLogger(__name__)

# Estimated cost, in bytes of text.
IMAGE_SIZE = 6000


def file_for_model(part: File) -> Text | Media:
    if part.url:
        return Media(part.name, part.media_type, url=part.url)
    try:
        with Attachment.objects.get(pk=part.attachment).file.open("rb") as file:
            data = file.read()
    except (Attachment.DoesNotExist, FileNotFoundError):
        logger.warning("The attachment %s is gone from storage.", part.attachment)
        return Text(f"[The attached file {values.dumps(part.name)} is no longer available.]")
    if part.media_type == "text/plain":
        return Text(f"[The attached file {values.dumps(part.name)}:]\n{data.decode('utf-8-sig')}")
    return Media(part.name, part.media_type, data)


def media_size(media: Media) -> int:
    """A PDF is estimated from its file size, since we do not count its pages."""
    return IMAGE_SIZE if media.media_type.startswith("image/") else max(IMAGE_SIZE, len(media.data) // 4)
