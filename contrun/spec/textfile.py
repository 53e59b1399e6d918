"""Small text files as any editor saves them."""

import codecs
import os

from contrun.base.deadline import within
from contrun.spec.problems import Mistake

MAX_BYTES = 1 << 20
FILE_SYSTEM_DEADLINE = 30

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
    return decode(data)


def decode(data: bytes) -> str:
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        message = f"byte 0x{data[error.start]:02x} is not {encoding.upper()} text"
        raise BadText(message, "save the file as UTF-8", line) from None
    # Joining files leaves marks at the start of inner lines, and converting one twice doubles its CRs.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadText("the file is not plain text: it holds a NUL byte", "save it as UTF-8 text", line)
    return text


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in its first character, which is ASCII in any file that we read.
    if data[:2].count(0) == 1:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"
