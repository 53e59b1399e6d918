"""Which checkpoints may go. Pure."""

from collections.abc import Sequence

from contrun.store.outcome import CheckpointEntry


def is_good(entry: CheckpointEntry) -> bool:
    return not entry.detail.get("bad")


def holds_the_only_copy(entry: CheckpointEntry) -> bool:
    """A rollback sets a folder's newer files aside, but a container's are only in the commit that it left."""
    return entry.kind == "commit" and bool(entry.detail.get("furthest"))


def expired(
    checkpoints: Sequence[CheckpointEntry], keep: int, finite_at: float | None = None, frozen: bool = False
) -> list[CheckpointEntry]:
    """Those past retention, oldest first. `frozen` is for a loss that is NaN: nothing good goes then.

    Bad and kept checkpoints don't count toward `keep`, so neither can push out a good one.
    """
    good = [one for one in checkpoints if is_good(one)]
    rotating = [one for one in good if not one.detail.get("kept")]
    staying = [
        *(one for one in good if one.detail.get("kept")),
        *(rotating if frozen else rotating[-max(keep, 1) :]),
    ]
    # A commit of a crashed or busy container may hold a torn file in a format that can't be checked.
    if not any(map(_trusted, staying)):
        staying += [one for one in good if _trusted(one)][-1:] or good[-2:]
    # Checkpoints that differ only in pictures or results would otherwise leave no save to roll back to.
    if rotating and keep > 1:
        newest = rotating[-1].detail.get("saved")
        staying += [one for one in rotating if one.detail.get("saved") != newest][-1:]
    # A save may hold NaN before any is printed. Only a later finite loss vouches for it.
    if finite_at is not None:
        staying += [one for one in good if one.detail.get("saved", one.created) <= finite_at][-1:]
    # Bad ones stay for their owner to look into, until good ones have taken over.
    bad = [one for one in checkpoints if not is_good(one)]
    staying += [one for one in bad[-keep:] if _following(one, good) < keep]
    # A rollback may not help, and the closing commits of the attempts that show it are no progress.
    furthest = [one for one in bad if one.detail.get("furthest")]
    staying += [one for one in furthest[-1:] if _following(one, good) < keep + 2]
    staying += filter(holds_the_only_copy, bad)
    return [one for one in checkpoints if one not in staying]


def _following(entry: CheckpointEntry, others: Sequence[CheckpointEntry]) -> int:
    return sum(one.created > entry.created for one in others)


def _trusted(entry: CheckpointEntry) -> bool:
    return not entry.detail.get("unsettled")
