"""What `contrun gc` may delete: only what can be made again or is past retention."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

from contrun.checkpoint import commits, retention, shelf
from contrun.errors import ContrunError
from contrun.repro import tags
from contrun.runtime import engine
from contrun.store.durable import names_in, read_json, remove_tree
from contrun.store.home import Home
from contrun.store.run import Run
from contrun.store.state import CheckpointEntry, RunState
from contrun.store.writer import Writer

_ABANDONED = 24 * 3600  # a submission without runs may still be under way until then


@dataclass(frozen=True)
class Garbage:
    what: str
    size: int
    delete: Callable[[], None]  # it looks again first, as time has passed since the user was asked


def find(home: Home, keep: int | None, note: Callable[[str], None]) -> list[Garbage]:
    """`keep` thins the checkpoints of finished runs to that many. `note` hears of what was passed over."""
    states = {run: run.state() for run in home.all()}
    found: list[Garbage] = []
    for run, state in states.items():
        if state.finished and run.owned_here:
            found += _checkpoints(run, state, keep)
    found += (_folder(f"what an interrupted `rm` left in {one.name}", one) for one in home.all_trash())
    found += _submissions(home)
    found += _caches(home, states)
    endpoints = {run.record.engine for run in states if run.owned_here and run.spec.runtime == "docker"}
    with suppress(ContrunError):
        engine.check_reachable(current := engine.find_endpoint())
        endpoints.add(current)
    for endpoint in sorted(filter(None, endpoints)):
        try:
            found += _images(home, endpoint)
        except ContrunError as error:
            note(f"images at {endpoint} were not looked at: {error.message}")
    return found


def _expired(run: Run, state: RunState, keep: int | None) -> list[CheckpointEntry]:
    own = run.spec.checkpoint.keep if run.spec.checkpoint else len(state.checkpoints)
    outcome = state.last.outcome if state.last else None
    after_nan = outcome is not None and outcome.cause == "nan"
    finite_at = outcome.finite_at if outcome and outcome.cause != "completed" else None
    return retention.expired(state.checkpoints, keep or own, finite_at, after_nan and not keep)


def _checkpoints(run: Run, state: RunState, keep: int | None) -> Iterator[Garbage]:
    shown = _expired(run, state, keep)

    def delete() -> None:
        with Writer(run, 5) as writer:
            if writer.state.finished:
                ids = {one.id for one in shown}
                shelf.remove(writer, [one for one in _expired(run, writer.state, keep) if one.id in ids])
                for leftover in shelf.leftovers(run, writer.state):
                    remove_tree(leftover)
                commits.remove_images(run, writer.state)

    if shown:
        size = shelf.own_size(shelf.folder_of(run, one.id) for one in shown)
        size += sum(one.detail.get("layer", 0) for one in shown)
        yield Garbage(f"checkpoints {', '.join(one.id for one in shown)} of {run.label}", size, delete)
    if leftovers := shelf.leftovers(run, state):
        yield Garbage(f"unfinished checkpoints of {run.label}", shelf.own_size(leftovers), delete)


def _submissions(home: Home) -> Iterator[Garbage]:
    for name in names_in(home.path / "submissions"):
        folder = home.path / "submissions" / name
        run_ids = read_json(folder / "runs.json") or []
        in_use = any(home.run(run_id).path.exists() for run_id in run_ids)
        if (
            not in_use
            and time.time() - folder.stat().st_mtime > _ABANDONED
            and not _named_by_a_run(home, name)
        ):
            yield _folder(f"the frozen code of submission {name}, which has no runs", folder)


def _named_by_a_run(home: Home, submission: str) -> bool:
    return any(run.record.submission == submission for run in home.all())


def _caches(home: Home, states: dict[Run, RunState]) -> Iterator[Garbage]:
    folder = home.path / "cache" / "cuda"
    busy = any(not state.finished for state in states.values())
    if not busy and folder.is_dir() and os.listdir(folder):

        def delete() -> None:
            if not home.active_ids():
                remove_tree(folder)

        yield Garbage("the cache of compiled CUDA kernels", shelf.own_size([folder]), delete)


def _folder(what: str, folder: Path) -> Garbage:
    return Garbage(what, shelf.own_size([folder]), partial(remove_tree, folder))


def _unneeded_tags(home: Home, endpoint: str) -> dict[str, str]:
    """Tags that no run needs, each with its image's id. A commit without a tag goes by its id."""
    states = {run: run.state() for run in home.all()}
    found: dict[str, str] = {}
    if all(state.prepared or state.finished for state in states.values()):
        used = {image for run, state in states.items() for image in (state.image, run.record.image) if image}
        found |= tags.unused(home, endpoint, used)
    by_repository = {commits.repository(run): (run, state) for run, state in states.items()}
    with engine.answering("list images"):
        images = engine.client(endpoint).images(filters={"label": f"{engine.HOME_LABEL}={home.path}"})
    listed = {one.detail.get("image") for state in states.values() for one in state.checkpoints}
    idle = all(state.finished for state in states.values())
    for image in images:
        nameless = not set(image.get("RepoTags") or ()) - {"<none>:<none>"}
        if (
            nameless
            and idle
            and image["Labels"].get(engine.ROLE_LABEL) == "checkpoint"
            and image["Id"] not in listed
        ):
            found[image["Id"]] = image["Id"]
        for tag in image.get("RepoTags") or ():
            repository = tag.rpartition(":")[0]
            if repository in by_repository:
                run, state = by_repository[repository]
                unneeded = state.finished and tag not in commits.needed_tags(run, state)
            else:
                kind, _, run_id = repository.partition("/")
                unneeded = kind == commits.NAMESPACE and not home.run(run_id).path.exists()
            if unneeded:
                found[tag] = image["Id"]
    return found


def _images(home: Home, endpoint: str) -> Iterator[Garbage]:
    by_image: dict[str, list[str]] = {}
    for tag, image in _unneeded_tags(home, endpoint).items():
        by_image.setdefault(image, []).append(tag)

    def delete(names: list[str]) -> None:
        for tag in _unneeded_tags(home, endpoint).keys() & set(names):
            tags.release(endpoint, tag)

    for image, names in by_image.items():
        found = tags.inspect(endpoint, image) or {}
        goes = set(found.get("RepoTags") or ()) <= set(names)
        what = f"image {names[0]}" if goes else f"the tag {names[0]} (the image has other names, and stays)"
        yield Garbage(what, _own_layers(endpoint, found) if goes else 0, partial(delete, names))


def _own_layers(endpoint: str, image: dict[str, object]) -> int:
    """The bytes above the nearest image that has a name of its own."""
    with engine.answering("list an image's layers"):
        api: commits.APIClient = engine.client(endpoint)
        top, *below = api.history(image["Id"])
    return sum(layer["Size"] for layer in (top, *takewhile(lambda layer: not layer.get("Tags"), below)))
