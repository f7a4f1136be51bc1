"""A script that parses one file within limits. It imports nothing of the app or of Django, so that it starts fast.

It reads the file from its input. It writes the file's media type, a line break and the result; or a problem's key.
"""

import io
import math
import re
import resource
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_MEMORY_BYTES = 2**30
MAX_TEXT_CHARS = 10_000_000
MAX_PIXELS = 70_000_000
# Providers scale a larger image down themselves, or charge more for it.
MAX_SIDE = 1568
MAX_LOSSLESS_BYTES = 1_000_000
IMAGE_FORMATS = ["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF"]
# Metadata that says nothing about a person or a place.
PLAIN_INFO = {"dpi", "gamma", "srgb", "chromaticity", "aspect", "jfif", "jfif_version", "jfif_unit", "jfif_density"}
# By format, what comes before text that is set in superscript. OpenDocument's span must also have such a style.
OFFICE_SUPERSCRIPT = (
    rb'(?:<(?:w:)?vertAlign (?:w:)?val="superscript"|<a:rPr [^<>]{0,300}baseline="[1-9])'
    rb"(?:(?!</(?:[wa]:)?r>).){0,600}?<(?:[wa]:)?t(?: [^<>]{0,40})?>"
)
SUPERSCRIPTS = {
    **dict.fromkeys(["docx", "pptx", "xlsx"], OFFICE_SUPERSCRIPT),
    **dict.fromkeys(["odt", "odp", "ods"], rb'<text:span text:style-name="(?P<style>[^"]{1,100})">'),
    "epub": rb"<sup(?: [^<>]{0,300})?>(?:<[a-z][^<>]{0,300}>){0,3}",
    "rtf": rb"\\super\b(?>(?:\s*+\\(?!nosupersub|plain|sub|par|cell|bin|u-?\d)[a-z]++(?:-?\d++)?){0,40})\s*+",
}
SUPERSCRIPT_STYLE = (
    rb'<style:style style:name="([^"]{1,100})"[^<>]{0,300}>\s*+'
    rb'<style:text-properties [^<>]{0,2000}?text-position="(?:super|[1-9])'
)
NUMBER = rb"(?P<number>(?:[0-9+-]|\xe2\x88\x92)+)"
RAISED = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
DOCUMENT_TYPES = {
    "doc": "application/msword",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "xls": "application/vnd.ms-excel",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "ppt": "application/vnd.ms-powerpoint",
    "pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    "odt": "application/vnd.oasis.opendocument.text",
    "ods": "application/vnd.oasis.opendocument.spreadsheet",
    "odp": "application/vnd.oasis.opendocument.presentation",
    "rtf": "application/rtf",
    "epub": "application/epub+zip",
}


class Problem(Exception):
    pass


def document(data: bytes) -> tuple[str, bytes]:
    import anydoc

    is_zip = data.startswith(b"PK")
    if not (kind := anydoc.format_from_bytes(data)):
        # Office wraps an encrypted file in a container that hides its kind.
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise Problem("encrypted")
        raise Problem("damaged" if b"[Content_Types].xml" in data or data[30:38] == b"mimetype" else "kind")
    try:
        # With any other value of `ocr`, the library may send the file to its makers' service.
        text = anydoc.to_markdown_bytes(_with_raised_digits(data, kind), kind, ocr="reject")
    except anydoc.EncryptedError:
        raise Problem("encrypted") from None
    except anydoc.ResourceLimitError:
        raise Problem("unpacked") from None
    if not text.strip():
        raise Problem("no_text")
    if kind in ("xlsx", "ods"):
        # A gap of many empty rows would use up the limit on characters.
        text = re.sub(r"(?m)^(\|[ |]*\n)\1+", r"\1", text)
        if is_zip and text.startswith("|") and (name := _sheet_name(data, kind)):
            text = f"## {name}\n\n{text}"
    return DOCUMENT_TYPES["xls" if kind == "xlsx" and not is_zip else kind], _encoded(text)


def _with_raised_digits(data: bytes, kind: str) -> bytes:
    """anydoc ignores superscript, so that 10² would read as 102."""
    from zipfile import ZipFile

    if kind == "rtf":
        return _raised(data, kind)
    if kind not in SUPERSCRIPTS or not data.startswith(b"PK"):
        return data
    with ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_MEMORY_BYTES // 4:
            raise Problem("unpacked")
        with ZipFile(output := io.BytesIO(), "w") as copy:
            for member in members:
                copy.writestr(member.filename, _raised(archive.read(member), kind))
    return output.getvalue()


def _raised(content: bytes, kind: str) -> bytes:
    styles = set(re.findall(SUPERSCRIPT_STYLE, content))

    def raise_number(match: re.Match[bytes]) -> bytes:
        if (style := match.groupdict().get("style")) and style not in styles:
            return match[0]
        number = match["number"].decode().translate(RAISED)
        if kind == "rtf":
            number = "".join(rf"{{\uc0\u{ord(char)}}}" for char in number)
        return match[0].removesuffix(match["number"]) + number.encode()

    return re.sub(SUPERSCRIPTS[kind] + NUMBER, raise_number, content, flags=re.DOTALL)


def _sheet_name(data: bytes, kind: str) -> str:
    """anydoc names a workbook's sheets only if it shows several."""
    from xml.etree.ElementTree import ParseError, iterparse
    from zipfile import ZipFile

    member, tag = ("xl/workbook.xml", "}sheet") if kind == "xlsx" else ("content.xml", "}table")
    with suppress(KeyError, ParseError), ZipFile(io.BytesIO(data)) as archive, archive.open(member) as xml:
        for _event, element in iterparse(xml, ["start"]):  # noqa: S314
            if element.tag.endswith(tag) and element.get("state", "visible") == "visible":
                return next((value for key, value in element.items() if key.rpartition("}")[2] == "name"), "")
    return ""


def pdf(data: bytes) -> tuple[str, bytes]:
    """anydoc gives no page numbers, and no text at all if one page is a scan."""
    import pypdfium2

    try:
        opened = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        locked = error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
        raise Problem("encrypted" if locked else "damaged") from None
    pages = []
    if opened.init_forms():
        # What was filled into a form is not part of a page's text until it is flattened.
        for page in opened:
            with suppress(pypdfium2.PdfiumError):
                page.flatten()
            page.close()
    for page in opened:
        # PDFium marks a hyphen at the end of a line with U+FFFE.
        pages.append(page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "-").strip())
        page.close()
    sections = (f"## Page {number}\n\n{text or '[No text. It may be a scan.]'}" for number, text in enumerate(pages, 1))
    return "application/pdf", _encoded("\n\n".join(sections) if any(pages) else "")


def _encoded(text: str) -> bytes:
    if len(text) > MAX_TEXT_CHARS:
        raise Problem("unpacked")
    return text.replace("\0", "").encode(errors="replace")


def image(data: bytes) -> tuple[str, bytes]:
    """Upright, scaled, opaque and without metadata. Of an animation, the first frame."""
    from PIL import Image, ImageOps

    formats = IMAGE_FORMATS
    if data[4:8] == b"ftyp" and data[8:11] != b"avi":
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats = ["AVIF", "HEIF"]
    # Pixels are counted below, after `draft` has chosen to decode a large JPEG at a fraction of its size.
    Image.MAX_IMAGE_PIXELS = None
    original = Image.open(io.BytesIO(data), formats=formats)
    kind, fits = original.format or "", max(original.size) <= MAX_SIDE
    if kind == "TIFF" and getattr(original, "is_animated", False):
        raise Problem("pages")
    original.draft(None, (MAX_SIDE, MAX_SIDE))
    if math.prod(original.size) > MAX_PIXELS:
        raise Problem("unpacked")
    original.load()
    media_type = {"MPO": "image/jpeg", "HEIF": "image/heic"}.get(kind, f"image/{kind.lower()}")
    if fits and len(data) <= MAX_LOSSLESS_BYTES and _is_plain(original, data):
        return media_type, data
    picture = _in_8_bits(original)
    # `thumbnail` would leave a very thin image no pixels.
    width, height = (max(round(side * min(MAX_SIDE / max(picture.size), 1)), 1) for side in picture.size)
    picture = picture.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=2)
    # Broken metadata is no reason to refuse the picture.
    with suppress(Exception):
        ImageOps.exif_transpose(picture, in_place=True)
    picture = _opaque(picture)
    picture.info = {}
    if kind in ("PNG", "GIF", "BMP", "TIFF") and len(png := _saved(picture, "PNG")) <= MAX_LOSSLESS_BYTES:
        return media_type, png
    return media_type, _saved(picture, "JPEG", quality=85)


def _is_plain(picture: "Image", data: bytes) -> bool:
    """Whether it can be sent as it is, which loses nothing."""
    opaque = picture.mode in ("RGB", "L") or (picture.mode == "RGBA" and picture.getchannel("A").getextrema()[0] == 255)
    segments = {name for name, _content in getattr(picture, "applist", ())}
    # Phones append videos and other pictures, which have metadata of their own.
    end = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}.get(picture.format or "")
    is_alone = end is not None and data.find(end) == len(data) - len(end)
    return is_alone and opaque and picture.info.keys() <= PLAIN_INFO and segments <= {"APP0"}


def _in_8_bits(picture: "Image") -> "Image":
    if picture.mode.startswith(("I", "F")):
        # `convert` alone would turn every value above 255 white.
        is_16_bit, picture = picture.mode.startswith("I;16"), picture.convert("F")
        brightest = 65535.0 if is_16_bit else picture.getextrema()[1]
        assert isinstance(brightest, float)
        picture = picture.point(lambda value: value * (255 / (brightest or 1)))
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


def _opaque(picture: "Image") -> "Image":
    """Providers differ in what they put behind a transparent image, and black hides black text."""
    from PIL import Image, ImageStat

    if picture.mode != "RGBA":
        return picture
    alpha = picture.getchannel("A")
    is_light = alpha.getbbox() and ImageStat.Stat(picture.convert("L"), alpha).extrema[0][0] > 200
    background = Image.new("RGB", picture.size, "black" if is_light else "white")
    background.paste(picture, mask=alpha)
    return background


def _saved(picture: "Image", kind: str, **options: int) -> bytes:
    picture.save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


def main(parser: str, seconds: str) -> None:
    # The caller kills this process sooner, unless the caller has died.
    signal.alarm(math.ceil(float(seconds)) + 1)
    for limit, value in [(resource.RLIMIT_DATA, MAX_MEMORY_BYTES), (resource.RLIMIT_CORE, 0)]:
        # It fails if the limit is lower already.
        with suppress(ValueError, OSError):
            resource.setrlimit(limit, (value, value))
    try:
        head, body = {"image": image, "pdf": pdf, "document": document}[parser](sys.stdin.buffer.read())
    except ImportError:
        raise
    except Problem as problem:
        head, body = str(problem), b""
    except MemoryError:
        head, body = "unpacked", b""
    # A panic in Rust is not an `Exception`.
    except BaseException:
        head, body = "damaged", b""
    sys.stdout.buffer.write(head.encode() + b"\n" + body)


if __name__ == "__main__":
    main(*sys.argv[1:])
