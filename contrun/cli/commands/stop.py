import click

from contrun.api import open_home
from contrun.api.logs import ending_remark
from contrun.api.stop import request_stop
from contrun.api.tracking import wait
from contrun.base.units import format_duration
from contrun.cli.arguments import parse_duration_option, run_argument
from contrun.cli.output import say
from contrun.errors import ContrunError
from contrun.store.run import Run
from contrun.store.state import RunState

_SLACK_SECONDS = 600


@click.command()
@run_argument("references", required=True, many=True)
@click.option(
    "--grace",
    metavar="T",
    callback=parse_duration_option,
    help="Kill sooner than `stop.grace`; 0s is at once.",
)
@click.option("--no-wait", is_flag=True, help="Leave the request and return.")
def command(references: tuple[str, ...], grace: float | None, no_wait: bool) -> None:
    """Stop runs, giving each job time to save.

    Every process of the job gets `stop.signal`, and is killed after `stop.grace`. `contrun resume` goes on
    from there.

    \b
    Example:
      contrun stop train
    """
    runs, said = [], set()
    for run in open_home().find_all(references):
        if (state := run.state()).finished:
            say(f"{run.label} had already {'been ' * (state.state == 'stopped')}{state.state}")
        else:
            runs.append(run)
    request_stop(runs, grace)
    if no_wait or not runs:
        return

    def watch(run: Run, state: RunState) -> None:
        allowed = format_duration(min(run.spec.stop.grace, float("inf") if grace is None else grace))
        text = state.warnings.get("waiting") or ("" if state.state != "stopping" else state.reason)
        text = f"it has up to {allowed} to save" if text == "stopped on request" else text
        if text and text not in said:
            said.add(text)
            say(f"stopping {run.label}: {text}")

    try:
        states = wait(runs, max(run.spec.stop.grace for run in runs) + _SLACK_SECONDS, watch)
    except TimeoutError as error:
        raise ContrunError(
            f"{error}, and the request stands", "`contrun why` says what it waits for"
        ) from error
    for run, state in zip(runs, states, strict=True):
        say(ending_remark(run, state))
