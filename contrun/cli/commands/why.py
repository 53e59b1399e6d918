import shutil
from pathlib import Path

import click

from contrun.cli.arguments import json_option, run_argument
from contrun.cli.output import colour_allowed, print_json, say


@click.command()
@run_argument()
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Explain an earlier attempt.")
@click.option("--bundle", type=Path, metavar="FILE", help="Also pack it all into a .tar.gz, without secrets.")
@click.option("--moved", is_flag=True, help="List every file that contrun moved, with the reason.")
@json_option
def command(run: str | None, attempt: int | None, bundle: Path | None, moved: bool, as_json: bool) -> None:
    """Explain how a run ended, or what it is doing.

    It shows the evidence, what contrun did about it, and what to do next. A sweep's name gives a line for
    each run.

    \b
    Example:
      contrun why dereverb
      contrun why dereverb --bundle report.tar.gz
    """
    from contrun.api import open_home
    from contrun.diagnose import render
    from contrun.diagnose.explain import explain

    home = open_home()
    runs = [home.find_one(run)] if attempt or bundle or moved else home.find(run)
    width = min(max(shutil.get_terminal_size((100, 40)).columns, 60), 120)
    if len(runs) > 1:
        sweep = [(explain(one), " ".join(map("=".join, one.spec.params.items()))) for one in runs]
        if as_json:
            print_json([render.as_json(found) for found, _ in sweep])
        else:
            click.echo("\n".join(render.render_sweep(sweep, width)))
        return
    found = explain(runs[0], attempt, look=not moved)
    if as_json:
        print_json(render.as_json(found))
    elif moved and found.moved:
        click.echo("\n".join(render.render_moves(found)))
    elif moved:
        say(f"contrun has moved no file of {runs[0].label}")
    else:
        bold = (lambda text: click.style(text, bold=True)) if colour_allowed() else str
        click.echo("\n".join(render.render(found, width, bold)))
    if bundle:
        from contrun.diagnose.bundle import write_bundle

        for remark in write_bundle(runs[0], found, bundle):
            say(f"note: {remark}")
        say(f"Wrote {bundle}. It holds the job's output and spec, so look through it before you share it.")
