import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.gpu.check.bench import FINAL, Bench, Failed, Skipped
from tests.gpu.check.trials import TRIALS

_PULL_SECONDS = 3600


def _free_card(bench, reference):
    cards = [card for card in bench.cards() if not card["mig"] and not card["mig_parent"]]
    named = [card for card in cards if reference in (None, str(card["index"]), card["uuid"])]
    usable = (card for card in named if card["health"] == "ok" and card["compute_mode"] != "prohibited")
    free = [card for card in usable if not card["holders"]]
    if not free:
        which = f"GPU {reference} is no" if reference else "there is no"
        raise Failed(f"{which} whole card that is free and healthy; `contrun gpus` shows who holds each")
    return min(free, key=lambda card: card["memory_used"] or 0)


def _check_host(bench):
    found = shutil.which(bench.python)
    code = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    if not found or subprocess.run([found, "-c", code]).returncode:
        raise Skipped(f"{bench.python} has no PyTorch; name a Python that has with --python")
    bench.python = str(Path(found).absolute())


def _check_docker(bench):
    """One run that does nothing shows whether Docker grants cards, and pulls the image."""
    try:
        run = bench.up(["true"])
    except Failed as error:
        raise Skipped(str(error).removeprefix("`contrun up` failed: ")) from None
    click.echo(f"Getting {bench.keys['image']} ready")
    bench.until(lambda: bench.inspect(run)["state"] in FINAL, "the image", _PULL_SECONDS)
    if (record := bench.inspect(run))["state"] != "succeeded":
        raise Skipped(record["reason"])


def _check_free(bench):
    """Between two trials the card is anybody's. NVML may also list the last job for a moment."""
    try:
        bench.until(lambda: not bench.holders(), "the card", 10)
    except Failed:
        raise Skipped("somebody else has taken the card") from None


def _try(bench, trial):
    began = time.monotonic()
    try:
        _check_free(bench)
        result, note = "held", trial(bench)
    except Skipped as reason:
        result, note = "skipped", str(reason)
    except Failed as reason:
        result, note = "FAILED", str(reason)
        bench.keep(f"{trial.__name__}.why.txt", bench.explanations())
    finally:
        bench.remove_runs()
    seconds = time.monotonic() - began
    click.echo(f"{result:8}{trial.__name__:9}{trial.__doc__} ({seconds:.0f}s)\n{'':17}{note}")
    return result


def _run(bench, runtimes, image, names):
    results = Counter()
    for runtime in runtimes:
        click.echo("\nOn the host" if runtime == "host" else "\nIn containers")
        bench.keys = {"runtime": "host"} if runtime == "host" else {"image": image}
        try:
            (_check_host if runtime == "host" else _check_docker)(bench)
        except Skipped as reason:
            click.echo(f"skipped {' '.join(str(reason).split())}")
        else:
            results.update(_try(bench, TRIALS[name]) for name in names)
    return results


@click.command()
@click.argument("trials", nargs=-1, type=click.Choice(list(TRIALS)), metavar="[TRIAL]...")
@click.option("--gpu", help="The card's index or UUID. Without it, a free one.")
@click.option("--python", default="python3", show_default=True, help="A Python with PyTorch, for the host.")
@click.option(
    "--image",
    default="pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime",
    show_default=True,
    help="An image with PyTorch, for containers. It is pulled if need be.",
)
@click.option("--runtime", type=click.Choice(["host", "docker"]), help="Try only this one.")
@click.option("--save", type=Path, metavar="FOLDER", help="Where the readings go. Without it, a new folder.")
@click.option("--patience", type=click.FloatRange(1, 10), default=2, help="The watchdog's, in seconds.")
@click.option("--workload", type=Path, default=Path(__file__).with_name("workload.py"), hidden=True)
def main(trials, gpu, python, image, runtime, save, patience, workload):
    """Try contrun on a real GPU, print what held, and save the card's readings as test fixtures.

    It needs no root. It takes one free card for a few minutes through contrun's own leases, changes no
    setting, and keeps its runs apart from yours. It exits with 1 if a trial fails or none could run.

    The trials are probe, lease, stranger, share, busy, small, deadlock, spin, oom and resume.

    It installs contrun into .venv, unless CONTRUN_VENV names an environment that has it.
    """
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
        bench = Bench(Path(folder), workload, python, patience)
        try:
            card = bench.card = _free_card(bench, gpu)
            bench.fixtures = save or Path(tempfile.mkdtemp(prefix="gpu-readings-"))
            bench.fixtures.mkdir(parents=True, exist_ok=True)
            click.echo(f"Using GPU {card['index']}, {card['name']}")
            results = _run(bench, [runtime] if runtime else ["host", "docker"], image, trials or TRIALS)
        except (Failed, OSError) as error:
            raise click.ClickException(str(error)) from None
        finally:
            bench.remove_runs()
    counts = ", ".join(f"{results[one]} {one.lower()}" for one in ("held", "FAILED", "skipped"))
    click.echo(f"\n{counts}. The readings are in {bench.fixtures}")
    sys.exit(bool(results["FAILED"] or not results["held"]))
