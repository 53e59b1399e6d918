"""A finished container that stays because it holds saves which no commit has yet."""

from contrun.checkpoint import commits, container_files
from contrun.store.state import Attempt
from contrun.store.writer import Writer


def notice_removal(writer: Writer, attempt: Attempt) -> None:
    """Strike off a container that someone has removed, as `docker container prune` does."""
    if not attempt.kept:
        return
    with commits.calling(writer.run, "list containers") as api:
        found = api.containers(all=True, quiet=True, filters={"id": attempt.container})
    if not found:
        copy = container_files.folder_of(writer.run, attempt.number)
        fate = f"; what it wrote there is in {copy}" if copy.exists() else ", with what it wrote there"
        writer.record("cleared", number=attempt.number, kept=False)
        writer.warn(
            f"kept-{attempt.number}",
            f"attempt {attempt.number}'s container was removed outside contrun{fate}",
        )
