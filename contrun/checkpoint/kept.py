"""A finished container that stays because it holds saves which no commit has yet."""

from contrun.checkpoint import commits
from contrun.store.state import Attempt
from contrun.store.writer import Writer


def strike_off(writer: Writer, attempt: Attempt, remark: str | None = None) -> None:
    """Record that the container has gone. `remark` replaces the warning that it is kept."""
    writer.record("cleared", number=attempt.number, kept=False)
    writer.warn(f"kept-{attempt.number}", remark)


def notice_removal(writer: Writer, attempt: Attempt) -> None:
    """Strike off a container that someone has removed, as `docker container prune` does."""
    if not attempt.kept:
        return
    with commits.calling(writer.run, "list containers") as api:
        found = api.containers(all=True, quiet=True, filters={"id": attempt.container})
    if not found:
        remark = f"attempt {attempt.number}'s container was removed outside contrun, with what it wrote there"
        strike_off(writer, attempt, remark)
