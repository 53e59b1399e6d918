import sys
from typing import TYPE_CHECKING, Any

import click

from contrun.base.text import printable
from contrun.base.units import format_size
from contrun.cli.arguments import json_option, set_option
from contrun.cli.output import print_json, say, warn

if TYPE_CHECKING:
    from contrun.spec.problems import Problem


@click.command("validate")
@click.argument("spec", type=click.Path(readable=False))
@set_option
@json_option
def command(spec: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Check a spec and the files that it names.

    Starts nothing, and needs neither Docker nor a GPU. Exits with 2 if there is a problem.
    With --json it also prints each run's resolved spec.

    \b
    Example:
      contrun validate spec.yaml --set resources.memory=32GB
    """
    from contrun.api.validation import validate
    from contrun.spec.document import to_document
    from contrun.spec.problems import SpecError

    try:
        plan, selections = validate(spec, overrides)
    except SpecError as error:
        if not as_json:
            raise
        print_json({"valid": False, "problems": list(map(_data, error.problems)), "warnings": [], "runs": []})
        sys.exit(error.exit_code)
    if as_json:
        runs = list(map(to_document, plan.specs))
        print_json({"valid": True, "problems": [], "warnings": plan.warnings, "runs": runs})
        return
    for warning in plan.warnings:
        warn(warning)
    for one, skipped in selections:
        files = "1 file" if len(one.files) == 1 else f"{len(one.files):,} files"
        say(f"code: {files}, {format_size(one.size)}" + (f"; leaves out {skipped}" if skipped else ""))
    runs_made = "1 run" if len(plan.specs) == 1 else f"{len(plan.specs):,} runs"
    click.echo(printable(f"{spec} is valid: {runs_made} named {plan.specs[0].name}"))


def _data(problem: "Problem") -> dict[str, Any]:
    where = {"file": problem.place.file, "line": problem.place.line, "key": problem.key or None}
    return {**where, "message": problem.message, "fix": problem.fix}
