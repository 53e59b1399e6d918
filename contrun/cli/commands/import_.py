from typing import IO

import click

from contrun.cli.output import say


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--name", help="The run's name here, in place of the one that it had.")
def command(file: IO[bytes], name: str | None) -> None:
    """Make a run of an archive from `contrun export`.

    It checks every hash, starts nothing, and lists what the run would reach on this machine. It prints the
    new id. FILE may be - for stdin.

    \b
    Example:
      contrun import dereverb.tar.gz && contrun rerun dereverb
    """
    from contrun.api import open_home
    from contrun.base.text import printable
    from contrun.repro.importing import host_paths, import_run

    imported = import_run(open_home(), file, file.name, name)
    run, origin = imported.run, imported.run.record.origin
    say(printable(f"Imported {run.label}, which was {origin['imported']} of {origin['from']}."))
    for part in origin["masked"]:
        say(printable(f"warning: {part} had a secret in it, which export masked"))
    if reach := [f"  {printable(line)}" for line in host_paths(run)]:
        say("\n".join(["Nothing was started. On this machine, the job would get:", *reach]))
    else:
        say("Nothing was started. The job would mount no path of this machine.")
    if run.spec.capabilities.has_images and not imported.has_image:
        say("The archive holds no image, so that is pulled or made again unless the engine has it.")
    say(f"`contrun rerun {run.id}` repeats it.")
    if imported.checkpoint:
        flag = f" --from {imported.checkpoint}" if run.state().state == "succeeded" else ""
        say(f"`contrun resume {run.id}{flag}` goes on from checkpoint {imported.checkpoint}.")
    click.echo(run.id)
