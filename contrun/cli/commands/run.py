import os
import re
import shlex
import shutil
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

from contrun.cli.arguments import set_option
from contrun.errors import UsageError
from contrun.store.home import Home


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--image", help="Run in this image, with the current folder at /job. Without it, on the host.")
@click.option("--runtime", type=click.Choice(["docker", "host"]), help="Follows from --image if left out.")
@click.option("--gpus", metavar="N", help="A count, `all`, or indices with a comma: `0,2` or `1,`.")
@click.option("--name", help="The run's name. The default comes from the command.")
@click.option("-e", "--env", multiple=True, metavar="K=V", help="Set a variable.")
@click.option(
    "--secret", "secrets", multiple=True, metavar="NAME", help="Pass a variable of this shell as a secret."
)
@click.option("-v", "--volume", "volumes", multiple=True, metavar="FROM:TO[:ro]", help="Mount a folder.")
@click.option(
    "-p", "--port", "ports", multiple=True, metavar="HOST:INSIDE", help="Publish a port on loopback."
)
@click.option("--cpus", metavar="N", help="Limit its CPUs.")
@click.option("--memory", metavar="SIZE", help="Limit its memory, such as 16GB.")
@click.option("--time", metavar="DURATION", help="Limit its running time, such as 48h.")
@click.option(
    "--checkpoint", "paths", multiple=True, metavar="FOLDER", help="Checkpoint a folder, and resume."
)
@set_option
@click.option("-f", "--follow", is_flag=True, help="Show the output, and exit with the job's code.")
@click.option("--slurm", is_flag=True, help="Run through Slurm.")
@click.option("--dry-run", is_flag=True, help="Print what would be started, and start nothing.")
def command(
    argv: tuple[str, ...], overrides: tuple[str, ...], follow: bool, slurm: bool, dry_run: bool, **flags: Any
) -> None:
    """Start a command in the current folder, without a spec.

    It takes the place of `nohup COMMAND &`. A single argument is a shell line.

    \b
    Example:
      contrun run --gpus 1 -- python train.py --lr 1e-4
    """
    from contrun.cli.starting import start_plan, warm_up

    home = Home()
    if not dry_run and not slurm:
        warm_up(home)
    from contrun.spec.load import load_data

    plan = load_data(_document(argv, overrides, flags), Path.cwd(), overrides, flags["name"])
    start_plan(home, plan, follow, slurm, dry_run)


def _document(argv: tuple[str, ...], overrides: tuple[str, ...], flags: dict[str, Any]) -> dict[str, Any]:
    from contrun.spec.values import clean_name

    if len(argv) == 1 and argv[0].endswith((".yaml", ".yml")) and " " not in argv[0]:
        raise UsageError(f"`run` takes a command, and {argv[0]} looks like a spec", f"contrun up {argv[0]}")
    assignments = list(takewhile(re.compile(r"[A-Za-z_]\w*=").match, argv[:-1]))
    argv = argv[len(assignments) :]
    if "/" not in argv[0] and os.path.isfile(argv[0]) and not shutil.which(argv[0]):
        if not os.access(argv[0], os.X_OK):
            runner = "bash" if argv[0].endswith(".sh") else "python"
            raise UsageError(f"{argv[0]} is not executable", f"contrun run -- {runner} {shlex.join(argv)}")
        argv = (f"./{argv[0]}", *argv[1:])
    containerised = flags["image"] or any(re.match(r"(image|build)[=.]", one) for one in overrides)
    gpus = flags["gpus"]
    keys = {
        "name": clean_name(_subject(argv)),
        "runtime": flags["runtime"] or ("docker" if containerised else "host"),
        "command": argv[0] if len(argv) == 1 and not os.path.isfile(argv[0]) else list(argv),
        "code": {"path": ".", "live": True},
        "gpus": [one for one in gpus.split(",") if one]
        if gpus and ("," in gpus or "-" in gpus[1:])
        else gpus,
        "resources": {key: flags[key] for key in ("cpus", "memory", "time") if flags[key]},
        "checkpoint": {"paths": list(flags["paths"])} if flags["paths"] else None,
        "image": flags["image"],
        "env": [*flags["env"], *assignments],
        **{key: list(flags[key]) for key in ("secrets", "volumes", "ports")},
    }
    return {key: value for key, value in keys.items() if value}


def _subject(argv: tuple[str, ...]) -> str:
    """`train` for `python -u train.py`: the script says more than its interpreter."""
    words = [word for word in (argv[0].split() if len(argv) == 1 else argv) if "=" not in word] or ["run"]
    module = words[words.index("-m") + 1 :][:1] if "-m" in words and "python" in words[0] else []
    scripts = [Path(word).stem for word in words if re.fullmatch(r"\S+\.(py|sh|pl|R|jl|lua)", word)]
    return (*scripts, *module, Path(words[0]).name or "run")[0]
