"""Small text files, in UTF-8, UTF-16 or UTF-32 and with any line endings.

`json.detect_encoding` goes only by a byte order mark or the zeros of the first character. A statistical
detector would also take legacy code pages, but on files this short it misreads values in silence.
"""

import json
import os

from contrun.base.deadline import within
from contrun.spec.problems import Mistake

MAX_BYTES = 1 << 20
FILE_SYSTEM_DEADLINE = 30


class BadText(Mistake):
    def __init__(self, message: str, fix: str, line: int | None = None) -> None:
        super().__init__(message, fix)
        self.line = line


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text with plain newlines. Raises OSError, BadText or NoAnswer."""

    def read() -> bytes:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)

    data = within(FILE_SYSTEM_DEADLINE, f"reading {os.fspath(path)}", read)
    if len(data) > MAX_BYTES:
        raise BadText("the file is over 1 MB", "check that it is the right file; data belongs in a volume")
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        message = f"byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()} text"
        raise BadText(message, "save the file as UTF-8", line) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadText("the file is not plain text: it holds a NUL byte", "save it as UTF-8 text", line)
    return text


def decode(data: bytes, errors: str = "strict") -> str:
    text = data.decode(json.detect_encoding(data), errors)
    # Joining files leaves marks at the start of inner lines, and converting one twice doubles its CRs.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
