"""Gives each node's engine the run's image: the same one, where that can be done."""

from contextlib import suppress
from pathlib import Path

from contrun.errors import ContrunError
from contrun.repro import tags
from contrun.runtime import engine, image, refusals
from contrun.store.durable import replacing
from contrun.supervise.context import Context
from contrun.supervise.preparer import note_prepared, prepare_one

_TRANSFER_SECONDS = 3600


def provide_image(context: Context, node: str) -> None:
    """Raises ContrunError, or ends the run, if this node can't run its container."""
    run, state = context.run, context.state
    try:
        engine.check_reachable(engine.find_endpoint())
    except ContrunError as error:
        raise ContrunError(f"on the node {node}, {error.message}", error.fix) from error
    for text in refusals.check_engine(run.spec, *engine.describe(None)):
        context.warn(f"engine:{text}", text)
    recorded = state.image if state.prepared else None
    if recorded and (image.find(run.home, None, recorded) or _fetch(context, recorded)):
        return
    found = prepare_one(run)
    if isinstance(found, image.Image):
        if recorded and found.id != recorded:
            context.warn(
                "image", f"{node} couldn't get the image of the earlier attempts, so it has another build"
            )
        _share(context, found.id)
    note_prepared(context, found)


def _file(context: Context, image_id: str) -> Path:
    return context.run.submission_folder / f"{image_id.replace(':', '-')}.tar"


def _share(context: Context, image_id: str) -> None:
    """Note the image's digest or, for one that no registry has, keep a copy for the other nodes."""
    digests = (tags.inspect(None, image_id) or {}).get("RepoDigests")
    if digests:
        context.record("image_digest", image=image_id, digest=digests[0])
    elif not _file(context, image_id).exists():
        with (
            engine.answering("save an image"),
            engine.connect(None, _TRANSFER_SECONDS) as api,
            replacing(_file(context, image_id), 0o600) as file,
        ):
            file.writelines(api.get_image(image_id))


def _fetch(context: Context, image_id: str) -> bool:
    from contrun.repro.pull import pull
    from contrun.repro.transcript import Transcript

    run, path, noted = context.run, _file(context, image_id), context.state.latest("image_digest")
    if path.exists():
        with (
            engine.answering("load an image"),
            engine.connect(None, _TRANSFER_SECONDS) as api,
            path.open("rb") as file,
        ):
            list(api.load_image(file) or ())
    elif noted and noted["image"] == image_id:
        with suppress(ContrunError), open(run.preparation_log, "ab", buffering=0) as out:
            pull(None, noted["digest"], Transcript(out, str))
    if image.find(run.home, None, image_id) is None:
        return False
    tags.keep(run.home, None, image_id)
    return True
