"""A deterministic trainer with no dependencies. It saves to exp/, goes on from there, and saves on TERM.

It idles along at step HOLD until /job/go exists or its attempt is a later one. With HANG, its first
attempt blocks there instead.
"""

import hashlib
import json
import os
import queue
import signal
import sys
import time

STEPS, HOLD = int(os.environ.get("STEPS", 40)), int(os.environ.get("HOLD", -1))
stopping = []


def weights_after(steps, seed):
    weights = seed
    for step in range(steps):
        weights = advance(weights, step)
    return weights


def advance(weights, step):
    return hashlib.sha256(f"{weights}{step}".encode()).hexdigest()


def save(step, weights):
    with open("exp/state.tmp", "w") as file:
        json.dump([step, weights], file)
    os.replace("exp/state.tmp", "exp/state.json")


def hold():
    if os.environ.get("HANG"):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        queue.Queue().get()
    print("holding")
    while not stopping and not os.path.exists("go"):
        time.sleep(0.05)


def main():
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    os.makedirs("exp", exist_ok=True)
    step, weights = 0, os.environ.get("SEED", "0")
    if os.path.exists("exp/state.json"):
        with open("exp/state.json") as file:
            step, weights = json.load(file)
    print(
        f"from {step} on {os.environ.get('NVIDIA_VISIBLE_DEVICES') or os.environ.get('CUDA_VISIBLE_DEVICES')}"
    )
    while step < STEPS:
        if step == HOLD and int(os.environ["CONTRUN_ATTEMPT"]) <= int(os.environ.get("HELD_ATTEMPTS", 1)):
            hold()
        if stopping:
            save(step, weights)
            print("saved on TERM")
            sys.exit(0)
        step, weights = step + 1, advance(weights, step)
        print(f"step {step} loss {1 / step:.4f}")
        if step % 5 == 0:
            save(step, weights)
        time.sleep(0.01)
    print("weights", weights)


if __name__ == "__main__":
    main()
