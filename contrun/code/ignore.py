"""Ignore files in git's format, for `.contrunignore` and for `.gitignore` where git can't be asked."""

import os
import re
from dataclasses import dataclass

from contrun.errors import ContrunError
from contrun.spec.textfile import MAX_BYTES, decode


@dataclass(frozen=True)
class _Rule:
    base: str  # the ignore file's folder within the tree, with its slash
    pattern: re.Pattern[str]
    folders_only: bool
    ignores: bool


@dataclass(frozen=True)
class Ignores:
    rules: tuple[_Rule, ...] = ()

    def plus(self, file: str, base: str) -> "Ignores":
        """These rules and then the file's, which stands in the folder `base` of the tree."""
        from pathspec import GitIgnoreSpec

        rules = []
        for line in _lines(file) if os.path.isfile(file) else ():
            line = re.sub(r"^(!?)\./", r"\1/", re.sub(r"(?<!\\)\s+$", "", line))
            try:
                (pattern,) = GitIgnoreSpec.from_lines([line.removesuffix("/")]).patterns
            except (ValueError, re.error):
                continue  # an empty line, or a malformed pattern, which git passes over too
            regex = getattr(pattern, "regex", None)
            if regex is not None and pattern.include is not None:
                rules.append(_Rule(base, regex, line.endswith("/"), pattern.include))
        return Ignores((*self.rules, *rules))

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """True to leave the path out, False if a `!` rule wants it, None if no rule names it."""
        for rule in reversed(self.rules):
            if is_folder or not rule.folders_only:
                match = rule.pattern.search(path[len(rule.base) :].replace("\n", " "))
                # A match on a folder above the path was settled when the walk entered that folder.
                if match and not match.groupdict().get("ps_d"):
                    return rule.ignores
        return None


def _lines(file: str) -> list[str]:
    """To git a pattern is bytes, so one that isn't UTF-8 must still match such a file name."""
    try:
        with open(file, "rb") as raw:
            return decode(raw.read(MAX_BYTES), "surrogateescape").split("\n")
    except UnicodeDecodeError as error:
        raise ContrunError(f"{file} is damaged {error.encoding.upper()} text", "save it as UTF-8") from None
