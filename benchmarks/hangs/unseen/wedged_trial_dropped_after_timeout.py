"""healthy: one trial really deadlocks, and the search gives it up after a timeout and carries on."""

import multiprocessing as mp
import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def trial(width):
    if width == 256:
        threading.Event().wait()
    for step in range(1, 4):
        time.sleep(0.1 * PATIENCE)
        print(f"width {width} step {step} loss {64 / width / step:.4f}", flush=True)


if __name__ == "__main__":
    for width in (64, 256, 128):
        process = mp.Process(target=trial, args=(width,))
        process.start()
        process.join(16 * PATIENCE)
        if process.is_alive():
            process.kill()
            process.join()
            print(f"width {width} timed out", flush=True)
