"""The tables of keys in docs/spec.md, made from the JSON Schema.

`python -m contrun.spec.reference docs/spec.md` brings them up to date.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from contrun.spec.json_schema import json_schema
from contrun.spec.schema import SECTIONS, Json

START = "<!-- From here on this page is generated: python -m contrun.spec.reference docs/spec.md -->"


def updated(page: str) -> str:
    """The page, with all that follows its START line made anew."""
    keys = json_schema()["properties"]
    lines = ["", "## Keys", "", *_table(keys, "")]
    for name in (name for name in keys if name in SECTIONS):
        lines += ["", f"### {name}", "", *_table(_inner_keys(keys[name]), f"{name}.")]
    return page[: page.index(START)] + "\n".join([START, *lines, ""])


def _inner_keys(schema: Json) -> Json:
    if "properties" in schema:
        return dict(schema["properties"])
    return next(filter(None, map(_inner_keys, schema.get("anyOf", ()))), {})


def _table(keys: Json, prefix: str) -> Iterator[str]:
    yield "| key | takes | default | meaning |"
    yield "|---|---|---|---|"
    for name, key in keys.items():
        takes = f"[see below](#{name})" if not prefix and name in SECTIONS else key["anyOf"][0]["title"]
        default = key.get("default")
        shown = (
            "" if default is None else f"`{('off', 'on')[default] if isinstance(default, bool) else default}`"
        )
        yield f"| `{name}` | {takes} | {shown} | {key['description']} |"


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(updated(file.read_text()))
