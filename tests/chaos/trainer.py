"""A deterministic trainer that is also a witness: it keeps a ledger where contrun's faults can't reach.

It holds a lock for its run and one for each of its cards, so an overlap shows however short it is.
SIGUSR1 makes it hang.
"""

import contextlib
import fcntl
import glob
import hashlib
import json
import os
import queue
import signal
import sys
import time
import zipfile

SAVE_EVERY = 15


def advance(weights, step):
    return hashlib.sha256(f"{weights}{step}".encode()).hexdigest()


def weights_after(steps, seed):
    for step in range(steps):
        seed = advance(seed, step)
    return seed


def load(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("state"))


class Trainer:
    def __init__(self):
        self.traits, self.pattern = os.environ["TRAITS"].split(), os.environ["SAVES"]
        self.signals, self.lines = set(), 0
        path = f"{os.environ['LEDGER']}/{os.environ['CONTRUN_ATTEMPT']}"
        self.ledger = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def note(self, kind, text=""):
        os.write(self.ledger, f"{time.time():.3f} {kind} {text}\n".encode())

    def say(self, text):
        self.lines += 1
        line = f"{text} [{self.lines}] {'.' * 60}"
        os.write(1, f"{line}\n".encode())
        self.note("said", line)

    def hold(self, path):
        try:
            fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.note("overlap", path)

    def saves(self):
        return sorted(glob.glob(self.pattern))

    def save(self, step, weights):
        path = self.pattern.replace("*", f"{step:05d}")
        if os.path.exists(path):
            return
        target = f"{path}.tmp" if "atomic" in self.traits else path
        try:
            with open(target, "wb", buffering=0) as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr("state", json.dumps([step, weights]))
                time.sleep(0.1)  # so that some kills tear a save
                archive.writestr("optimizer", weights * 300)
        except OSError:
            if "stubborn" not in self.traits:
                raise
            if os.path.exists(target):
                os.unlink(target)
            return
        os.replace(target, path)
        self.note("saved", step)
        for old in self.saves()[:-2]:
            os.unlink(old)

    def leave_keepsakes(self):
        """Files that no spec mentions. Each attempt writes over the last one's, or lacks them."""
        for path in os.environ["KEEPSAKES"].split():
            text = os.urandom(8).hex()
            with contextlib.suppress(OSError):  # a full disk
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "w") as file:
                    file.write(text)
                self.note("left", f"{text} {path}")

    def run(self):
        for number in (signal.SIGUSR1, *([signal.SIGTERM] if "graceful" in self.traits else [])):
            signal.signal(number, lambda number, _: self.signals.add(number))
        self.note("started", hashlib.sha256(os.environ["TOKEN"].encode()).hexdigest())
        self.hold(os.environ["LEDGER"])
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get("NVIDIA_VISIBLE_DEVICES", ""))
        for card in set(cards.split(",")) - {"", "void"}:
            self.note("card", card)
            self.hold(f"{os.environ['CARDS']}/{card}")
        os.makedirs(os.path.dirname(self.pattern), exist_ok=True)
        self.leave_keepsakes()
        step, weights = load(self.saves()[-1]) if self.saves() else (0, os.environ["SEED"])
        self.note("from", step)
        while step < int(os.environ["STEPS"]):
            if signal.SIGUSR1 in self.signals:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                queue.Queue().get()
            if signal.SIGTERM in self.signals:
                self.save(step, weights)
                sys.exit(0)  # as many do, though the work isn't done
            step, weights = step + 1, advance(weights, step)
            self.say(f"step {step} loss {1 / step:.4f}")
            if step % SAVE_EVERY == 0:
                self.save(step, weights)
            time.sleep(0.1)
        self.note("weights", weights)


if __name__ == "__main__":
    Trainer().run()
