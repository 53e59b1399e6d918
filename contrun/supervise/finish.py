"""Ends a run, whichever process is its writer."""

from contrun.notify.announce import announce
from contrun.store import events, requests
from contrun.store.outcome import Cause, State
from contrun.store.writer import Writer


def finish(
    writer: Writer, state: State, reason: str, cause: Cause | None, exit_code: int | None = None
) -> None:
    writer.change(events.Entered(state, reason, cause, exit_code))
    for request in requests.pending(writer.run, "stop"):
        request.done()
    writer.run.home.deactivate(writer.run.id)
    announce(writer)


def finish_stopped(writer: Writer) -> None:
    """End a run that has no live attempt, at the user's request."""
    last = writer.state.last
    reason = "stopped on request" + ("" if last else ", before it started")
    finish(writer, "stopped", reason, "stopped", last.exit_code if last else None)
