"""Arguments and options that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])


def _complete_run(_context: click.Context, _parameter: click.Parameter, start: str) -> "list[CompletionItem]":
    from click.shell_completion import CompletionItem

    from contrun.views.completion import run_names

    return list(map(CompletionItem, run_names(start)))


def run_argument(name: str = "run", required: bool = False, many: bool = False) -> Callable[[F], F]:
    """RUN, with shell completion."""
    shown = ("RUN" if required else "[RUN]") + "..." if many else None
    return click.argument(
        name, required=required, nargs=-1 if many else 1, metavar=shown, shell_complete=_complete_run
    )


def parse_duration_option(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> float | None:
    """A click callback for `90s` or `1h30m`."""
    from contrun.base.units import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Don't ask.")
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a spec key, such as env.LR=1e-4."
)
