"""Holds a tree to the schema. What fails is reported and taken out, so that the rest can still be checked."""

from typing import Any

from pydantic import ValidationError

from contrun.spec.problems import MAX_PROBLEMS, Mistake, Problem, SpecError, quote
from contrun.spec.schema import SECTIONS, Document
from contrun.spec.spellings import advise
from contrun.spec.tree import KeyPath, Node


def check_shape(root: Node, problems: list[Problem]) -> tuple[Document, set[str]]:
    """The sound part of the document, and the top-level keys that had a problem."""
    broken: set[str] = set()
    first = True
    while True:
        try:
            return Document.model_validate(root.data()), broken
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        # Later rounds only find what the removals left incomplete.
        for error in errors[:MAX_PROBLEMS] if first else ():
            problem, meant = _describe(root, error)
            problems.append(problem)
            broken.update(str(key).partition(".")[0] for key in (*error["loc"][:1], meant) if key)
        paths = [error["loc"] for error in errors]
        if len(problems) >= MAX_PROBLEMS or not all(any(root.follow(path)) for path in paths):
            raise SpecError(problems)
        root.remove(paths)
        first = False


def _describe(root: Node, error: Any) -> tuple[Problem, str | None]:
    path: KeyPath = error["loc"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, Mistake):
        if path[0] == "env" and error["input"] is None:
            return root.problem(path, *_no_value(str(path[1]))), None
        return root.problem(path, cause.message, cause.fix), None
    if error["type"] == "extra_forbidden":
        fix, meant = advise(str(path[0]) if len(path) > 1 else None, str(path[-1]))
        return root.problem(path, "unknown key", fix), meant
    if error["type"] == "missing":
        return root.problem(path, f"`{path[-1]}` is missing", f"add `{path[-1]}: ...`"), None
    if error["type"] in ("model_type", "dict_type"):
        section = SECTIONS.get(str(path[0])) if len(path) == 1 else None
        keys = f"its keys are {', '.join(section.model_fields)}" if section else "each line is NAME: VALUE"
        fix = f"indent `key: value` lines under it, with no dashes; {keys}"
        what = "a list" if isinstance(error["input"], list) else "one value"
        return root.problem(path, f"takes a mapping, not {what}", fix), None
    return root.problem(path, error["msg"], "retype it in plain characters"), None


def _no_value(name: str) -> tuple[str, str]:
    if ":" in name:
        return "has no value", "put a space after the colon"
    return "has no value", f'write "" for an empty one, or `secrets: [{name}]` to take it from your shell'


def expand_assignments(root: Node, problems: list[Problem]) -> None:
    """Turn the list form of `env` and `build.args`, NAME=VALUE, into the mapping."""
    for path in (("env",), ("build", "args")):
        node = root.find(path)
        if node is None or not isinstance(node.value, list):
            continue
        mapping: dict[str, Node] = {}
        for index, item in enumerate(node.value):
            if not isinstance(item.value, str):
                message = f"takes NAME=VALUE, not {quote(item.data())}"
                problems.append(
                    root.problem((*path, index), message, "write `- NAME=VALUE`, or drop the dash")
                )
                continue
            name, sign, value = item.value.partition("=")
            if name in mapping:
                first = mapping[name].place.line
                where = f": on line {first} and on line {item.place.line}" if first else ""
                problems.append(
                    root.problem((*path, index), f"{name[:80]} is given twice{where}", "keep one")
                )
            mapping[name] = Node(value if sign else None, item.place)
        node.value = mapping
