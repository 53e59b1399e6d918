"""Results of `Client` as the commands print them, for people or as JSON. Each imports only its own layer."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from contrun.base.records import to_data
from contrun.base.text import table

if TYPE_CHECKING:
    from contrun import CheckpointEntry, Evidence, Explanation, Occupancy


def checkpoints(entries: "Sequence[CheckpointEntry]", as_json: bool) -> str:
    from contrun.checkpoint.storage import listing

    if as_json:
        return json.dumps(list(map(listing.as_json, entries)), indent=2)
    return "\n".join(table(listing.HEADER, [listing.row(entry, time.time()) for entry in entries]))


def gpus(cards: "Sequence[Occupancy]", as_json: bool) -> str:
    from contrun.gpu import inventory

    if as_json:
        return json.dumps(list(map(inventory.describe, cards)), indent=2)
    lines, notes = table(inventory.HEADER, inventory.rows(cards)), inventory.notes(cards)
    return "\n".join([*lines, "", *notes] if notes else lines)


def stacks(evidence: "Evidence", as_json: bool = False) -> str:
    from contrun.watch.describe import render

    return json.dumps(to_data(evidence), indent=2) if as_json else "\n".join(render(evidence))


def why(found: "Explanation", as_json: bool, moved: bool, width: int, bold: Callable[[str], str]) -> str:
    from contrun.diagnose import render

    if as_json:
        return json.dumps(render.as_json(found), indent=2)
    return "\n".join(render.render_moves(found) if moved else render.render(found, width, bold))


def why_each(runs: "Sequence[tuple[Explanation, Mapping[str, str]]]", as_json: bool, width: int) -> str:
    from contrun.diagnose import render
    from contrun.diagnose.summary import params_text

    if as_json:
        return json.dumps([render.as_json(found) for found, _ in runs], indent=2)
    return "\n".join(render.render_sweep([(found, params_text(params)) for found, params in runs], width))
