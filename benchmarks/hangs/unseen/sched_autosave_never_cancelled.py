"""hung: training is over but the autosave event keeps putting itself back on the scheduler."""

import os
import sched
import time
from pathlib import Path

PATIENCE = float(os.environ.get("PATIENCE", "3"))

scheduler = sched.scheduler(time.monotonic, time.sleep)
unsaved = []


def train(step):
    unsaved.append(step)
    print(f"step {step}/6 loss {2.2 / step:.4f}", flush=True)
    if step < 6:
        scheduler.enter(0.2 * PATIENCE, 1, train, (step + 1,))


def autosave():
    if unsaved:  # stuck
        Path("last_step.txt").write_text(str(unsaved[-1]))
        unsaved.clear()
    scheduler.enter(PATIENCE, 2, autosave)  # stuck


train(1)
autosave()
scheduler.run()  # stuck
