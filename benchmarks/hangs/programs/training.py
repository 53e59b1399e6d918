"""What the programs share. It runs on Python 2.7 too."""

import os
import sys
import time

PATIENCE = float(os.environ["PATIENCE"])


def train(first=0, steps=5):
    for step in range(first + 1, first + steps + 1):
        time.sleep(0.05)
        sys.stdout.write("step " + str(step) + " loss " + str(round(1.0 / step, 4)) + "\n")
        sys.stdout.flush()


def compute(seconds):
    """Use about a fifth of a core, so that many programs can run side by side."""
    end = time.time() + seconds
    while time.time() < end:
        burst = time.process_time() + 0.02
        while time.process_time() < burst:
            sum(range(1000))
        time.sleep(0.08)
