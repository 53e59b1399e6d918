"""What a Python script may read, as far as its text tells. It may be Python 2, so it isn't parsed."""

import re
from dataclasses import dataclass

# Comments and docstrings come first, so that nothing in them counts.
_TOKEN = re.compile(
    r"""\#[^\n]*|(?:\A|(?<=\n))[ \t]*[ru]?(?P<doc>"{3}|'{3}).*?(?P=doc)(?=[ \t]*(?:\n|\Z))"""
    r"""|(?P<splits>split\(|partition\()?(?P<quote>"{3}|'{3}|"|')(?P<text>(?:\\.|[^\\])*?)(?P=quote)"""
    r"""(?P<joins>\.join\()?""",
    re.DOTALL,
)
_IMPORT = re.compile(r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|[\w., \t*]+)")
_VARIABLE = re.compile(r"""(?:environ(?:\.get\(|\[)|getenv\()\s*["'](\w+)""")


@dataclass(frozen=True)
class Mentions:
    texts: list[str]  # each may be a path, or a line for a shell
    modules: list[str]  # the files that its imports could mean
    variables: list[str]


def mentions(source: str) -> Mentions:
    # A separator, as in `version.split(".")`, is no folder.
    texts = [
        one["text"] for one in _TOKEN.finditer(source) if one["text"] and not (one["splits"] or one["joins"])
    ]
    modules = []
    for package, names in _IMPORT.findall(_TOKEN.sub("", source)):
        for name in re.findall(r"(?:^|,)[\s(]*([\w.*]+)", names):
            modules += module_files(f"{package.removesuffix('.')}.{name}" if package else name)
    return Mentions(texts, modules, _VARIABLE.findall(source))


def module_files(name: str) -> list[str]:
    """The files that importing or running `a.b` may execute."""
    bare = name.lstrip(".")
    parts, up = bare.removesuffix(".*").split("."), "../" * (len(name) - len(bare) - 1)
    stems = [up + "/".join(parts[: count + 1]) for count in range(len(parts))]
    return [stem + end for stem in stems for end in (".py", "/__init__.py", "/__main__.py")]
