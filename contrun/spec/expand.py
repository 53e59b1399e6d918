"""`${VAR}` and `~` in the values that refer to the submitting machine."""

import os
import re
from collections.abc import Collection, Mapping

from contrun.spec import values
from contrun.spec.problems import Mistake, quote

_REFERENCE = re.compile(
    r"\$(?:(?P<dollar>\$)|(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[^\s{}:?$-]+)"
    r"(?:(?P<operator>:?[-?])(?P<word>(?:[^{}]|\{[^{}]*\})*))?\}|\{)",
    re.ASCII,
)


def expand_variables(text: str, variables: Mapping[str, str], secrets: Collection[str] = ()) -> str:
    """Replace `$VAR`, `${VAR}`, `${VAR:-default}`, `${VAR:?hint}` and `$$`. An unset one is a Mistake."""

    def replace(match: re.Match[str]) -> str:
        if match["dollar"]:
            return "$"
        name, operator = match["bare"] or match["name"], match["operator"] or ""
        if not name:
            raise Mistake("has an unfinished ${", "write ${NAME} or ${NAME:-default}, or $$ for a plain $")
        if name in secrets:
            fix = "use it in `command` instead, where the job's shell expands it"
            raise Mistake(f"{name} is a secret, and this value would be stored with the run", fix)
        value = variables.get(name)
        if value or (value is not None and not operator.startswith(":")):
            return value
        if operator.endswith("-"):
            return expand_variables(match["word"], variables, secrets)
        hint = f" ({match['word']})" if match["word"] else ""
        fix = f"export {name}, give a default with ${{{name}:-VALUE}}, or write $$ for a plain $"
        raise Mistake(f"the variable {name} is not set{hint}", fix)

    expanded, position = "", 0
    for match in _REFERENCE.finditer(text):
        expanded += text[position : match.start()] + replace(match)
        position = match.end()
        if len(expanded) > values.LONGEST_ARGUMENT:
            break  # values that refer to each other can double on every line
    return values.text(expanded + text[position:])


def variables_in(text: str) -> list[str]:
    """The names that `expand_variables` may look up."""
    return re.findall(r"\$\{?(\w+)", text.replace("$$", " "))


def expand_params(text: str, params: Mapping[str, str]) -> str:
    """Replace `${VAR}` for matrix variables alone: a path inside the job has nothing to do with the shell."""
    return re.sub(r"\$\{([^{}]+)\}", lambda match: params.get(match[1], match[0]), text) if params else text


def host_path(expanded: str, base: str) -> str:
    """The absolute form of a path that may start with `~` or be relative to `base`."""
    if not expanded:
        raise Mistake("expands to nothing", "give its variable a value")
    path = os.path.expanduser(expanded)
    if path.startswith("~"):
        user = quote(path.partition("/")[0][1:])
        raise Mistake(f"there is no user {user}", "write ~/ for your own home, or ./~ for a name with a ~")
    path = os.path.join(base, path)
    # Past a symlink, `..` leads somewhere else than its spelling suggests.
    return os.path.realpath(path) if ".." in path.split("/") else "/" + os.path.normpath(path).lstrip("/")
