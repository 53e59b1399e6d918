"""Trainers run while faults strike at random, and every invariant is checked.

    python -m benchmarks.chaos --faults 500 --seed 1

It needs root, for a private engine, a user and a small disk. The cards are the tests' stand-in.
"""

import argparse
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from tests.chaos.ext4 import Ext4Disk
from tests.chaos.scene import Scene
from tests.chaos.storm import Storm
from tests.rig.users import ordinary_users


def table(header, counts):
    return [
        f"| {header} | count |",
        "|---|---|",
        *(f"| {k} | {n:,} |" for k, n in sorted(counts.items())),
        "",
    ]


def summary(scene, seed, seconds):
    faults = Counter(one.kind for one in scene.disturbances)
    runs = sum(count for what, count in scene.tally.items() if what.startswith("runs"))
    return [
        f"Seed {seed}: {faults.total()} faults, {runs} of {len(scene.trainers)} runs finished, "
        f"{len(scene.violations)} violations, in {seconds / 60:.1f} minutes.",
        "",
        *table("fault", faults),
        *table("seen", scene.tally),
        *(f"- **{rule}**: {text}" for rule, text in scene.violations),
    ]


def keeper(scene, folder):
    """Copies each run's journal, logs and ledger. The diary of faults is rewritten as it grows."""

    def keep(trainer):
        bulk = shutil.ignore_patterns("launch", "work", "private.json", "secrets", "checkpoints")
        shutil.copytree(scene.home.run(trainer.run).path, folder / trainer.run, symlinks=True, ignore=bulk)
        shutil.copytree(trainer.ledger, folder / trainer.run / "ledger")

    def write_diary():
        while True:
            (folder / "diary").write_text("\n".join([str(scene.home.path), *scene.diary, ""]))
            time.sleep(1)

    folder.mkdir(parents=True)
    threading.Thread(target=write_diary, daemon=True).start()
    return keep


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pause", type=float, default=1.2, help="mean seconds between two faults")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder for journals and logs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the engine and the user are removed
    with ordinary_users(1) as (user,), Ext4Disk() as disk, Scene(user, disk, long=True) as scene:
        storm = Storm(
            scene, options.seed, pause=options.pause, keep=options.keep and keeper(scene, options.keep)
        )
        began = time.monotonic()
        storm.run(storm.drawn(options.faults))
        print("\n".join(summary(scene, options.seed, time.monotonic() - began)), flush=True)
    sys.exit(bool(scene.violations))


if __name__ == "__main__":
    main()
