"""Takes back a rollback that didn't help, so that the run's newest files are in place again."""

from contrun.base.keepalive import Keepalive
from contrun.base.tree import Entry, Tree
from contrun.checkpoint import paths
from contrun.checkpoint.recovery.aside import Aside, rename
from contrun.checkpoint.recovery.grounds import Experiment, Move
from contrun.checkpoint.storage import catalog, retention
from contrun.store import events, moves
from contrun.store.outcome import MovedFile
from contrun.store.writer import Writer

_DISPLACED = Move("came with a rollback that didn't help", Experiment("undo"))


def undo(writer: Writer, number: int, spared: str | None, keepalive: Keepalive) -> None:
    """`number` is the attempt that the rollback preceded. After a kill it may be called again.

    The checkpoints of the attempts since are passed over, but for the one `spared`.
    """
    run, state = writer.run, writer.state
    tree = paths.live_tree(run, paths.workdir(run, state.image))
    back: dict[str, str] = {}
    for one in moves.moved_before(state, number):
        if one.grounds != "commit" and tree.owns(one.path):
            back.setdefault(one.path, one.to)
    back = {path: place for path, place in back.items() if tree.entry(place)}
    added = filter(tree.owns, moves.added_before(state, number))
    listing = {one: entry for path in (*back, *added) for one, entry in _in_the_way(tree, path).items()}

    def record(files: list[MovedFile], _: list[str]) -> None:
        writer.record(events.Undoing(number, files))

    aside = Aside(tree, f"{run.id}-{number}-undone", keepalive, record)
    aside.move(listing, dict.fromkeys(listing, _DISPLACED))
    for path, place in back.items():
        keepalive.beat()
        rename(tree, place, path)
    for entry in state.checkpoints:
        if entry.attempt >= number and retention.is_good(entry) and entry.id != spared:
            catalog.amend(writer, entry, bad="it followed a rollback that didn't help")
        elif entry.detail.get("left_at") == number:
            catalog.amend(writer, entry, bad=None, furthest=None, left_at=None)
    writer.record(events.Undone(number))


def _in_the_way(tree: Tree, path: str) -> dict[str, Entry]:
    """What stands at `path`, with all that it holds, or the link or file in place of a folder above."""
    while path not in tree.mounts and not (found := Tree(tree.mounts, (path,)).scan()):
        path = path.rpartition("/")[0]
        if (above := tree.entry(path)) and above.kind == "folder":
            return {}
    return {} if path in tree.mounts else found
