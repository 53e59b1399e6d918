"""Why a project can't be frozen, with the lines of a spec that get around it."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping

from contrun.base.text import first_few
from contrun.base.units import format_size
from contrun.code.git import repository_root
from contrun.errors import ContrunError
from contrun.spec.model import WORK, Code
from contrun.spec.problems import escaped

_FEW = 6

Mounts = list[tuple[str, str]]


class Uncopyable(ContrunError):
    """Either of `mounts` (sources and targets) and `in_place` (lines of a spec) gets round it, if given."""

    def __init__(self, message: str, mounts: Mounts, in_place: list[str]) -> None:
        ways = [
            *([f"mount that instead of copying it:\n    {volumes_line(mounts)}"] if mounts else []),
            *(["\n    ".join(["work in place, with no copy:", *in_place])] if in_place else []),
            "name what the job doesn't need in .contrunignore",
        ]
        super().__init__(message, "\n  or ".join(ways))
        self.mounts, self.in_place = mounts, in_place


def too_heavy(code: Code, sizes: Mapping[str, int], limit: int) -> Uncopyable:
    amount = f"{format_size(sum(sizes.values()))}, and the limit is {format_size(limit)}"
    return too_big(code, amount, sizes, limit)


def too_big(code: Code, amount: str, weights: Mapping[str, int], limit: int) -> Uncopyable:
    culprits = _heaviest(weights, limit)
    message = f"{code.path} is too big to copy for each run: it holds {amount}"
    if culprits:
        message += f". Most of that is in {', '.join(culprits)}"
    mounts = [(os.path.join(code.path, path), f"{WORK}/{path}") for path in culprits]
    return Uncopyable(escaped(message), mounts, [_live(code.path)])


def leads_out(root: str, links: Mapping[str, str]) -> Uncopyable:
    real = {path: os.path.realpath(os.path.join(root, path)) for path in links}
    shown = first_few([f"{path} -> {target}" for path, target in links.items()], 3)
    message = f"symlinks lead out of {root}, and would break in a copy: {shown}"
    relative = [real[path] for path, target in links.items() if not target.startswith("/")]
    # An absolute link works as it is once its target is mounted at the same path.
    same_path = [(one, one) for one in _covering([to for to in links.values() if to.startswith("/")])]
    mounts = [] if relative else same_path
    if len(links) <= _FEW and all(map(os.path.exists, real.values())):
        mounts = [(real[path], f"{WORK}/{path}") for path in links]
    top = os.path.commonpath([root, *relative])
    if relative:
        # A Kaldi recipe also reaches up to its repository's root for the programs.
        top = repository_root(top) or top
    in_place = [
        _live(top),
        *([f"workdir: {_scalar(os.path.relpath(root, top))}"] if top != root else []),
        *([volumes_line(same_path)] if same_path else []),
    ]
    return Uncopyable(escaped(message), mounts, in_place if top != "/" else [])


def _heaviest(weights: Mapping[str, int], limit: int) -> list[str]:
    """A few paths without which the rest is within the limit, or none."""
    totals: Counter[str] = Counter()
    for path, weight in weights.items():
        while path:
            totals[path] += weight
            path = path.rpartition("/")[0]
    excess = sum(weights.values()) - limit
    chosen = []
    for top in [path for path, _ in totals.most_common() if "/" not in path][:_FEW]:
        # Go down as far as one folder holds nearly all of it, so that code beside it is still frozen.
        enough = max(0.95 * totals[top], excess if excess <= totals[top] else 0)
        within = [p for p, total in totals.items() if total >= enough and p.startswith(top + "/")]
        chosen.append(max([top, *(p for p in within if totals[p] != weights.get(p))], key=len))
        excess -= totals[chosen[-1]]
        if excess <= 0:
            return chosen
    return []


def _covering(paths: list[str]) -> list[str]:
    """The paths, or if they are many, a few folders that hold them."""
    groups: dict[str, list[str]] = {}
    for path in dict.fromkeys(map(os.path.normpath, paths)):
        groups.setdefault(path if len(paths) <= _FEW else "/".join(path.split("/")[:3]), []).append(path)
    return [os.path.commonpath(group) for group in groups.values()]


def _live(path: str) -> str:
    return f"code: {{path: {_scalar(path.replace('$', '$$'))}, live: true}}"


def volumes_line(pairs: Mounts) -> str:
    def entry(source: str, target: str) -> str:
        if ":" in source + target:
            return f"{{source: {_scalar(source)}, target: {_scalar(target)}}}"
        return _scalar(f"{source}:{target}")

    return f"volumes: [{', '.join(entry(s.replace('$', '$$'), t.replace('$', '$$')) for s, t in pairs)}]"


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"[\w./][\w./:+-]*(?<!:)", text) else json.dumps(text, ensure_ascii=False)
