"""Shows runs as they start and print, for the commands that start or follow them."""

import os
import select
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import click

from contrun.api import logs
from contrun.api.tracking import exit_code
from contrun.cli.output import say
from contrun.store.run import Run


def show_start(start: Callable[[], Sequence[Run]], follow: bool) -> None:
    """Call `start`, and print the ids. With `follow`, go on to show the output, and exit as the job did."""
    from contrun.api.start import Detached

    try:
        runs = start()
    except Detached as detached:
        click.echo("\n".join(run.id for run in detached.runs))
        _detach(detached.runs)
    click.echo("\n".join(run.id for run in runs))
    if follow:
        state = runs[0].state()
        since = state.attempts[state.reopened_after - 1].ended if state.reopened_after else None
        show_output(list(runs), logs.Selection(follow=True, since=since))
        sys.exit(exit_code([run.state() for run in runs]))


def show_output(runs: list[Run], selection: logs.Selection) -> None:
    """The job's bytes go to stdout untouched, and contrun's remarks to stderr."""
    closed, mid_line = select.poll(), False
    closed.register(sys.stdout.fileno(), 0)
    try:
        for piece in logs.read_all(runs, selection):
            if piece is None:
                if closed.poll(logs.POLL * 1000):
                    raise BrokenPipeError
            elif isinstance(piece, str):
                say(("\n" if mid_line and sys.stderr.isatty() else "") + f"contrun: {piece}")
                mid_line = False
            elif piece:
                _write(piece)
                mid_line = not piece.endswith(b"\n")
    except BrokenPipeError:  # as after `| head`
        sys.exit(128 + signal.SIGPIPE if selection.follow else 0)
    except KeyboardInterrupt:
        _detach(runs)


def _write(data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(sys.stdout.fileno(), view) :]
        except BlockingIOError:
            select.select([], [sys.stdout.fileno()], [])


def _detach(runs: Sequence[Run]) -> NoReturn:
    name = runs[0].id if len(runs) == 1 else runs[0].record.name
    if not all(run.state().finished for run in runs):
        say(f"\ndetached; the run goes on. See `contrun logs -f {name}`, or `contrun stop {name}`")
    sys.exit(128 + signal.SIGINT)
