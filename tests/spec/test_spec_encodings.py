"""The forms in which text files are saved: each is read as it was written, or refused."""

import os

import pytest

from contrun.code.ignore import Ignores
from contrun.errors import ContrunError
from contrun.spec.textfile import BadText, read_text

# Short texts are where a statistical detector goes wrong. Two of these are also valid HZ and UTF-7.
TEXTS = [
    *("", "A", "*\n", "A=1", "WHO=Zoë\n", "P=£5\n", "N=山田\n", "N=Иван\n", "X=~{ab~}\n", "X=a+AGE-\n"),
    "image: a\ncommand: |\n  echo 'µ → é' 😀 \\\n\n    --fast\n",
]
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def read(project):
    return lambda data: read_text(project.write("file", data))


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "marked"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_unicode_reads_as_written_with_any_line_ending(read, encoding, mark):
    for text in TEXTS:
        for ending in ("\n", "\r\n", "\r", "\r\r\n"):
            assert read((mark + text.replace("\n", ending)).encode(encoding)) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_joined_files_lose_their_marks_and_the_end_of_file_byte(read, encoding):
    parts = ["\ufeff\ufeffA=1\r\n", "\ufeffB=é\n", "\x1a"]
    assert read(b"".join(part.encode(encoding) for part in parts)) == "A=1\nB=é\n"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("A=1\nWHO=Zoë\n".encode("cp1252"), "0xeb is not UTF-8"),
        ("A=1\nP=£5\n".encode("mac_roman"), "0xa3 is not UTF-8"),
        ("A=1\nN=Иван\n".encode("cp1251"), "0xc8 is not UTF-8"),
        ("A=1\nN=山田\n".encode("shift_jis"), "0x8e is not UTF-8"),
        ("A=1\n".encode("utf-8-sig") + b"\xe9=1", "0xe9 is not UTF-8"),
        ("A=1\nB=2".encode("utf-16")[:-1], "0x32 is not UTF-16"),
        (b"A=1\n" + "B=2\n".encode("utf-16-le"), "NUL"),  # as PowerShell's >> leaves it
    ],
)
def test_anything_else_is_refused_at_its_line(read, data, said):
    with pytest.raises(BadText, match=said) as caught:
        read(data)
    assert caught.value.line == 2


@pytest.mark.parametrize(
    ("data", "name"),
    [
        *(("\ufeffdonnées\r\n".encode(encoding), "données") for encoding in ENCODINGS),
        (b"donn\xe9es\r\n", os.fsdecode(b"donn\xe9es")),
        (b"ab\0\ndata\n", "data"),
        (b"data\n" + b"#" * (1 << 20), "data"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_ignore_file_is_read_as_leniently_as_git_reads_it(project, data, name):
    rules = Ignores().plus(str(project.write(".contrunignore", data)), "")
    assert (rules.verdict(name, False), rules.verdict("train.py", False)) == (True, None)


def test_an_ignore_file_in_two_encodings_is_refused(project):
    file = project.write(".contrunignore", "data\n".encode("utf-16") + b"logs\n")
    with pytest.raises(ContrunError, match="damaged UTF-16"):
        Ignores().plus(str(file), "")
