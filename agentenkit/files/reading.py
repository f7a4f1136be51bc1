"""Finds a file's kind, and turns it into what a model reads: text, or a scaled image."""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any
from weakref import WeakValueDictionary

from django.conf import settings
from django.core.files import File
from django.utils.encoding import force_bytes
from django.utils.translation import get_language

from agentenkit.conf import config
from agentenkit.files.problems import PROBLEMS, Unreadable
from agentenkit.utils import background
from agentenkit.utils.values import clean_text

logger = logging.getLogger(__name__)

TEXT, PDF = "text/plain", "application/pdf"
# The start of each kind of file, the function of `parsers.py` that reads it, and the optional library that it needs.
SIGNATURES = [
    (rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*|BM.{4}\0{4}|.{4}ftypavi[fs]", "image", ""),
    (rb"\0.{3}ftyp(he[iv][cxms]|m[is]f1)", "image", "pillow_heif"),
    (rb"(\xef\xbb\xbf)?\s{0,1000}%PDF-", "pdf", "pypdfium2"),
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0|\{\\rtf", "document", "anydoc"),
]
PARSERS_AT_ONCE = 4
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Windows' other code pages. A table in cp1252 with one "£" would be taken for Thai, so each needs its own language.
CODE_PAGES = {
    "cp1250": ("bs", "cs", "hr", "hu", "pl", "ro", "sk", "sl", "sq", "sr"),
    "cp1251": ("be", "bg", "kk", "ky", "mk", "mn", "ru", "sr", "tg", "tt", "uk"),
    "cp1253": ("el",),
    "cp1254": ("az", "tr"),
    "cp1255": ("he",),
    "cp1256": ("ar", "fa", "ur"),
    "cp1257": ("et", "lt", "lv"),
    "cp1258": ("vi",),
    "cp874": ("th",),
    "cp932": ("ja",),
    "cp949": ("ko",),
    "gb18030": ("zh",),
    "big5hkscs": ("zh",),
}
# These are also considered for a file with a whole word outside ASCII, which text in Latin letters does not have.
OTHER_SCRIPTS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "cp949", "gb18030", "big5hkscs")
NON_ASCII_WORD = re.compile(rb"([\x80-\xff])(?!\1)[\x80-\xff]{4}")
# Logs and exports use these as colours, separators and end marks. chardet would call such a file binary.
CONTROLS_AS_SPACES = bytes.maketrans(b"\x01\x07\x08\x1a\x1b\x1c\x1d\x1e\x1f", b" " * 9)


@dataclass(frozen=True)
class Prepared:
    # That of the original file.
    media_type: str
    # A PNG or JPEG for an image. Otherwise text, in UTF-8.
    data: bytes


def to_text(file: "File[Any] | bytes") -> str:
    """The text of a text file, or of a document or PDF as Markdown. Raises `Unreadable`."""
    name, data = ("file", file) if isinstance(file, bytes) else (name_of(file), bytes_of(file))
    prepared = prepare(data, name)
    if prepared.media_type.startswith("image/") or not prepared.data:
        raise Unreadable("no_text", name)
    return prepared.data.decode()


def name_of(file: "File[Any]") -> str:
    return PurePath(file.name or "file").name


def bytes_of(file: "File[Any]", limit: int = -1) -> bytes:
    """Leaves the host's file as it found it: closed, or open at its start."""
    with file.open("rb") if file.closed else nullcontext():
        file.seek(0)
        data = force_bytes(file.read(limit))
        file.seek(0)
    return data


def prepare(data: bytes, name: str, sender: str = "") -> Prepared:
    """Raises `Unreadable`. A scanned PDF's text is empty. One `sender` gets one parser at a time."""
    if not data:
        raise Unreadable("empty", name)
    parser, library = _parser_for(data)
    if not parser:
        return Prepared(TEXT, _decode(data, name).encode())
    if library and not find_spec(library):
        logger.warning("A file needs %s to be read. Install agentenkit[files].", library)
        raise Unreadable("not_installed", name)
    own = _senders().setdefault(sender, threading.Semaphore()) if sender else threading.Semaphore()
    with _holding(own, name), _holding(_slots(), name):
        return _parse(parser, data, name)


def prepare_for_model(data: bytes, name: str, sender: str = "") -> Prepared:
    """Like `prepare`, but a PDF whose text cannot be read is kept, since a provider may read it."""
    try:
        return prepare(data, name, sender)
    except Unreadable as error:
        if _parser_for(data)[0] != "pdf" or error.problem not in ("not_installed", "damaged"):
            raise
    return Prepared(PDF, b"")


def image_type(prepared: bytes) -> str:
    return "image/png" if prepared.startswith(b"\x89PNG") else "image/jpeg"


def _parser_for(data: bytes) -> tuple[str, str]:
    found = ((parser, library) for start, parser, library in SIGNATURES if re.match(start, data, re.DOTALL))
    return next(found, ("", ""))


def _decode(data: bytes, name: str) -> str:
    import chardet

    languages = {code.partition("-")[0] for code in (get_language() or "", settings.LANGUAGE_CODE)}
    encodings = [*ENCODINGS, *(page for page, used_for in CODE_PAGES.items() if languages.intersection(used_for))]
    encodings += OTHER_SCRIPTS if NON_ASCII_WORD.search(data) else ()
    found = chardet.detect(data.translate(CONTROLS_AS_SPACES), max_bytes=len(data), include_encodings=encodings)
    if not found["encoding"]:
        raise Unreadable("kind", name)
    try:
        text = clean_text(data.decode(found["encoding"]))
    except UnicodeDecodeError:
        raise Unreadable("encoding", name) from None
    if not text:
        raise Unreadable("empty", name)
    return text


@background.per_process
def _slots() -> threading.Semaphore:
    return threading.Semaphore(PARSERS_AT_ONCE)


@background.per_process
def _senders() -> WeakValueDictionary[str, threading.Semaphore]:
    return WeakValueDictionary()


@contextmanager
def _holding(semaphore: threading.Semaphore, name: str) -> Iterator[None]:
    """Waiting is bounded too, so that a queue of slow files does not hold every thread."""
    if not semaphore.acquire(timeout=config().max_file_seconds):
        raise Unreadable("busy", name)
    try:
        yield
    finally:
        semaphore.release()


def _parse(parser: str, data: bytes, name: str) -> Prepared:
    """In a process of its own, since a thread cannot be killed or given a memory limit, and a parser may crash."""
    seconds = config().max_file_seconds
    # Under uWSGI and mod_wsgi, `sys.executable` may be the server.
    python = sys.executable if "python" in Path(sys.executable).name.lower() else f"{sys.base_prefix}/bin/python3"
    # The parser gets none of the site's secrets.
    environment = {key: value for key, value in os.environ.items() if key.startswith(("LD_", "DYLD_", "PYTHON"))}
    try:
        done = subprocess.run(  # noqa: S603
            [python, "-P", str(Path(__file__).with_name("parsers.py")), parser, str(seconds)],
            input=data,
            capture_output=True,
            timeout=seconds,
            check=False,
            env=environment | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
    except subprocess.TimeoutExpired:
        raise Unreadable("slow", name) from None
    except OSError:
        logger.exception("No process could be started to read a file.")
        raise Unreadable("busy", name) from None
    if done.returncode:
        logger.warning("A parser ended with status %s: %s", done.returncode, done.stderr[-500:])
        # Rust aborts when it reaches the memory limit.
        problems = {-signal.SIGABRT: "unpacked", -signal.SIGSEGV: "damaged", -signal.SIGALRM: "slow"}
        raise Unreadable(problems.get(done.returncode, "busy"), name)
    head, _newline, body = done.stdout.partition(b"\n")
    if (result := head.decode()) in PROBLEMS:
        raise Unreadable(result, name)
    return Prepared(result, body)
