"""The images and tags in an engine that no run of a state folder needs."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile

from contrun.runtime.docker import commits, engine
from contrun.runtime.docker.images import tags
from contrun.store.home import Home


def find(home: Home, endpoint: str) -> Iterator[tuple[str, int, Callable[[], None]]]:
    """For each image what it is, its size, and how to delete it. That looks again first."""
    by_image: dict[str, list[str]] = {}
    for tag, image in _tags(home, endpoint).items():
        by_image.setdefault(image, []).append(tag)

    def delete(names: list[str]) -> None:
        for tag in _tags(home, endpoint).keys() & set(names):
            tags.release(endpoint, tag)

    for image, names in by_image.items():
        found = tags.inspect(endpoint, image) or {}
        goes = set(found.get("RepoTags") or ()) <= set(names)
        what = f"image {names[0]}" if goes else f"the tag {names[0]} (the image has other names, and stays)"
        yield what, _own_layers(endpoint, found) if goes else 0, partial(delete, names)


def _tags(home: Home, endpoint: str) -> dict[str, str]:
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


def _own_layers(endpoint: str, image: dict[str, object]) -> int:
    """The bytes above the nearest image that has a name of its own."""
    with engine.answering("list an image's layers"):
        api: commits.APIClient = engine.client(endpoint)
        top, *below = api.history(image["Id"])
    return sum(layer["Size"] for layer in (top, *takewhile(lambda layer: not layer.get("Tags"), below)))
