"""hung: a loader keeps asking, with a timeout, for the batch of a worker that was killed"""

import contextlib
import multiprocessing as mp
import os
import queue
import signal
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def load(worker, out):
    for index in range(worker, 20, 2):
        time.sleep(0.1 * PATIENCE)
        if index == 9:
            os.kill(os.getpid(), signal.SIGKILL)
        out.put((index, [index] * 8))


if __name__ == "__main__":
    out, arrived = mp.Queue(), {}
    for worker in range(2):
        mp.Process(target=load, args=(worker, out), daemon=True).start()
    for step in range(20):
        while step not in arrived:  # stuck
            with contextlib.suppress(queue.Empty):  # stuck
                arrived.update([out.get(timeout=PATIENCE)])  # stuck
        print(f"step {step} loss {2 / (step + 1):.4f}", flush=True)
