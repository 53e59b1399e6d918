"""Files of NAME=VALUE lines, as Docker Compose reads them.

python-dotenv can't stand in for this: it leaves `$NAME` as it is, and expands `${NAME}` in single quotes.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from contrun.spec import values
from contrun.spec.expand import expand_variables
from contrun.spec.problems import MAX_PROBLEMS, Mistake, Place, Problem
from contrun.spec.textfile import MAX_BYTES

_START = re.compile(r"[^\S\n]*(?:export[^\S\n]+)?(?P<name>[\w.-]+)[^\S\n]*(?P<sign>=|:(?=\s)|(?=\n|#))")
_QUOTED = re.compile(r"""[^\S\n]*(?:"(?P<double>(?:\\.|[^"\\])*)"|'(?P<single>[^']*)')""", re.DOTALL)
_NOTHING = re.compile(r"[^\S\n]*(?:#.*)?\n")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$$", "\n": ""}


@dataclass(frozen=True)
class Assignment:
    name: str
    value: str | None  # None for a bare name, which passes the shell's value on
    place: Place


def read_env(
    text: str, file: str, outer: Mapping[str, str], problems: list[Problem], secrets: Collection[str] = ()
) -> list[Assignment]:
    """The file's assignments in order. Values may refer to earlier ones and to `outer`, but to no secret."""
    text += "\n"
    found: list[Assignment] = []
    known = dict(outer)
    position, line, size = 0, 1, 0
    while position < len(text) and len(problems) < MAX_PROBLEMS:
        place, end = Place(file, line), text.index("\n", position) + 1
        start = _START.match(text, position)
        if start:
            name, value = start["name"], None
            try:
                values.variable(name)
                if start["sign"]:
                    written, expands, end = _value(text, start.end())
                    value = expand_variables(written, known, secrets) if expands else values.text(written)
                    known[name] = value
                    size += len(value)
                found.append(Assignment(name, value, place))
            except Mistake as mistake:
                problems.append(mistake.at(place, name[:80]))
        elif not _NOTHING.match(text, position):
            problems.append(Problem(place, "", "this line is not NAME=VALUE", "mend it, or put # before it"))
        if size > MAX_BYTES:
            problems.append(Problem(place, "", "the values grow too long, over 1 MB", "keep data in files"))
            break
        line += text.count("\n", position, end)
        position = end
    return found


def _value(text: str, position: int) -> tuple[str, bool, int]:
    """The value that starts here, whether variables expand in it, and where the next line starts."""
    end = text.index("\n", position)
    rest = text[position:end]
    if not rest.lstrip().startswith(("'", '"')):
        return re.split(r"\s#", rest, maxsplit=1)[0].strip(), True, end + 1
    quoted = _QUOTED.match(text, position)
    if not quoted:
        raise Mistake("its quote is never closed", "close the quote")
    after = _NOTHING.match(text, quoted.end())
    if not after:
        raise Mistake("text follows the closing quote", "put one pair of quotes around the whole value")
    if quoted["double"] is None:
        return quoted["single"], False, after.end()
    unescaped = re.sub(r"(?s)\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), quoted["double"])
    return unescaped, True, after.end()
