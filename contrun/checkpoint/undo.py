"""Takes back a rollback that didn't help, so that the run's newest files are in place again."""

from contrun.checkpoint import paths, retention, shelf
from contrun.checkpoint.aside import Aside, rename
from contrun.checkpoint.grounds import Experiment, Move
from contrun.checkpoint.pulse import Pulse
from contrun.checkpoint.tree import Entry, Tree
from contrun.store import moves
from contrun.store.writer import Writer

_DISPLACED = Move("came with a rollback that didn't help", Experiment("undo"))


def undo(writer: Writer, number: int, spared: str | None, pulse: Pulse) -> None:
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

    def record(files: list[moves.MovedFile], _: list[str]) -> None:
        writer.record("undoing", number=number, files=files)

    aside = Aside(tree, f"{run.id}-{number}-undone", pulse, record)
    aside.move(listing, dict.fromkeys(listing, _DISPLACED))
    for path, place in back.items():
        pulse.beat()
        rename(tree, place, path)
    for entry in state.checkpoints:
        if entry.attempt >= number and retention.is_good(entry) and entry.id != spared:
            shelf.amend(writer, entry, bad="it followed a rollback that didn't help")
        elif entry.detail.get("left_at") == number:
            shelf.amend(writer, entry, bad=None, furthest=None, left_at=None)
    writer.record("undone", number=number)


def _in_the_way(tree: Tree, path: str) -> dict[str, Entry]:
    """What stands at `path`, with all that it holds, or the link or file in place of a folder above."""
    while path not in tree.mounts and not (found := Tree(tree.mounts, (path,)).scan()):
        path = path.rpartition("/")[0]
        if (above := tree.entry(path)) and above.kind == "folder":
            return {}
    return {} if path in tree.mounts else found
