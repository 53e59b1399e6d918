"""healthy: a scheduler thread runs one evaluation much later while the main thread waits on an event."""

import os
import sched
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

scheduler = sched.scheduler(time.monotonic, time.sleep)
evaluated = threading.Event()


def evaluate():
    print("accuracy on delayed labels 0.871", flush=True)
    evaluated.set()


for step in range(1, 6):
    print(f"step {step} loss {0.8 / step:.4f}", flush=True)
    time.sleep(0.1 * PATIENCE)
scheduler.enter(38 * PATIENCE, 1, evaluate)
threading.Thread(target=scheduler.run, daemon=True).start()
evaluated.wait()
