"""Images of a container's own files: making them, keeping them shallow, moving them and removing them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from contrun.runtime.docker import engine, sidecar
from contrun.runtime.docker.engine import LONGEST, calling
from contrun.runtime.docker.gate import await_execs, gate
from contrun.runtime.docker.images import store, tags, transfer
from contrun.runtime.docker.refusals import check_commits
from contrun.store import events
from contrun.store.outcome import CheckpointEntry
from contrun.store.run import Run
from contrun.store.state import RunState

APIClient = Any  # the stubs leave most of its image calls untyped

NAMESPACE = "contrun-checkpoint"

_STACKED = "contrun.stacked"  # how many of an image's layers are commits
_MOST_STACKED = 20  # each holds whole saves that later ones only hide
_MOST_LAYERS = 110  # the engine refuses at about 125


def repository(run: Run) -> str:
    return f"{NAMESPACE}/{run.id}"


def _new_tag(checkpoint: str) -> str:
    # The engine finishes a commit whose caller was killed, and must not then take a later one's name.
    return f"{checkpoint}-{os.urandom(3).hex()}"


def commit(
    run: Run, container: str, checkpoint: str, original: str | None, pause: bool = False
) -> dict[str, Any]:
    """Commit a container, and return the image's `image` (id), `tag` and `layer` (bytes).

    Its settings are those of the run's `original` image, not those that contrun gave the container.
    """
    check_commits(engine.describe(run.record.engine)[0])
    with calling(run.record.engine, "commit the container", LONGEST) as api:
        found = api.inspect_container(container)
        below = api.inspect_image(found["Image"])
        stacked = int((below["Config"].get("Labels") or {}).get(_STACKED, 0)) + 1
        settings = (original and tags.inspect(run.record.engine, original)) or below
        with gate(run, 60) if pause else nullcontext():
            if pause:
                await_execs(api, container)
            return _commit(api, run, found, checkpoint, settings["Config"], stacked, pause)


def _commit(
    api: APIClient,
    run: Run,
    container: Mapping[str, Any],
    checkpoint: str,
    original: Mapping[str, Any],
    stacked: int,
    pause: bool = False,
) -> dict[str, Any]:
    # The engine fills in from the container whatever is left empty, and a name without `=` unsets it.
    env = list(original.get("Env") or ())
    present = {line.partition("=")[0] for line in env}
    env += sorted({line.partition("=")[0] for line in container["Config"].get("Env") or ()} - present)
    labels = {key: "" for key in container["Config"].get("Labels") or {} if key.startswith("contrun.")}
    labels = {**(original.get("Labels") or {}), **labels}
    labels |= {engine.HOME_LABEL: str(run.home.path), engine.ROLE_LABEL: "checkpoint", _STACKED: str(stacked)}
    entrypoint = original.get("Entrypoint") or []
    settings = {
        **{
            key: original[key]
            for key in ("Volumes", "ExposedPorts", "StopSignal", "Shell")
            if original.get(key)
        },
        "Entrypoint": entrypoint,
        "Cmd": original.get("Cmd") or ([] if entrypoint else ["/bin/sh"]),
        "Env": env,
        "User": original.get("User") or "0",
        "WorkingDir": original.get("WorkingDir") or "/",
        "Labels": labels,
    }
    tag = _new_tag(checkpoint)
    image = store.commit(api, container["Id"], repository(run), tag, pause=pause, conf=settings)
    return {"image": image, "tag": f"{repository(run)}:{tag}", "layer": api.history(image)[0]["Size"]}


def is_too_deep(run: Run, image: str) -> bool:
    with calling(run.record.engine, "inspect an image") as api:
        found = api.inspect_image(image)
    stacked = int((found["Config"].get("Labels") or {}).get(_STACKED, 0))
    return stacked >= _MOST_STACKED or len(found["RootFS"]["Layers"]) >= _MOST_LAYERS


@contextmanager
def opened(run: Run, image: str, argv: tuple[str, ...] = ("true",)) -> Iterator[str]:
    """A container of the image that has not been started."""
    with sidecar.created(run.record.engine, image, argv, sidecar.labels(run.home.path, run.id)) as container:
        yield container


def flatten(run: Run, image: str, checkpoint: str) -> dict[str, Any]:
    """The same files and settings in a single layer, as a new image."""
    with calling(run.record.engine, "flatten an image", LONGEST) as api:
        settings, tag = api.inspect_image(image)["Config"], _new_tag(checkpoint)
        with opened(run, image) as container:
            api.import_image_from_stream(api.export(container), repository(run), tag)
        bare = f"{repository(run)}:{tag}"
        with opened(run, bare) as container:
            flat = _commit(api, run, api.inspect_container(container), checkpoint, settings, 0)
        api.remove_image(bare, noprune=True)
    return {"image": flat["image"], "tag": flat["tag"]}


def rewritten(run: Run, image: str, checkpoint: str, argv: tuple[str, ...]) -> dict[str, Any] | None:
    """The image as `argv` leaves it, or None if that fails."""
    with opened(run, image, argv) as container:
        with calling(run.record.engine, "run a helper container", 600) as api:
            api.start(container)
            if api.wait(container, timeout=600)["StatusCode"]:
                return None
        return commit(run, container, checkpoint, image)


def _tag_here(run: Run, entry: CheckpointEntry) -> str:
    """An imported run has a new id."""
    return f"{repository(run)}:{entry.detail['tag'].rpartition(':')[2]}"


def find(run: Run, entry: CheckpointEntry, file: Path) -> str | None:
    """The id of a commit's image on this engine, loaded from `file` if need be."""
    endpoint, image, tag = run.record.engine, entry.detail["image"], _tag_here(run, entry)
    if found := tags.image_id(endpoint, tag):
        return found
    found = tags.image_id(endpoint, image) or (
        transfer.load(endpoint, file, image) if file.exists() else None
    )
    if found:
        tags.name(endpoint, found, tag)
    return found


def needed_tags(run: Run, state: RunState) -> set[str]:
    return {_tag_here(run, one) for one in state.checkpoints if one.kind == "commit"}


def _unlisted_tags(run: Run, state: RunState | None) -> list[str]:
    needed = needed_tags(run, state) if state else set()
    with calling(run.record.engine, "list images") as api:
        names = [tag for image in api.images(repository(run)) for tag in image.get("RepoTags") or ()]
    return [tag for tag in names if tag.startswith(f"{repository(run)}:") and tag not in needed]


def remove_images(run: Run, state: RunState | None = None) -> None:
    """Remove the run's commits, or with `state` those that it no longer lists.

    One that a container or a later commit still rests on only loses its name, and goes with them.
    """
    if ever_committed(run):
        for tag in _unlisted_tags(run, state):
            discard(run, tag)
        for image in _nameless(run, state):
            discard(run, image, force=False)


def _nameless(run: Run, state: RunState | None) -> set[str]:
    """Those that lost their name under a running attempt. The containerd store may keep them for good."""
    history = state or run.state()
    listed = {one.detail.get("image") for one in state.checkpoints} if state else set()
    if not (used := {one.image for one in history.attempts} - {*listed, history.image, None}):
        return set()
    with calling(run.record.engine, "list images") as api:
        found = api.images(filters={"dangling": True, "label": f"{engine.ROLE_LABEL}=checkpoint"})
    return {one["Id"] for one in found if one["Id"] in used}


def discard(run: Run, image: str, force: bool = True) -> None:
    from docker.errors import APIError

    with calling(run.record.engine, "remove an image", 3600) as api, suppress(APIError):
        api.remove_image(image, force=force)


def ever_committed(run: Run) -> bool:
    specs = (
        run.record.spec.get("checkpoint") or {},
        vars(run.spec.checkpoint) if run.spec.checkpoint else {},
    )
    return any(one.get("commit") for one in specs) or any(
        one.checkpoint.kind == "commit" for one in run.state().every(events.Checkpointed)
    )
