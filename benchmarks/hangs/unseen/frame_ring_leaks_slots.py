"""deadlock: blank frames are skipped without freeing their slot until the shared ring has none left."""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

SLOTS = 3


def decode(ring, free, filled):
    for frame in range(40):
        free.acquire()  # stuck
        ring[frame % SLOTS] = frame % 4
        filled.release()


if __name__ == "__main__":
    ring = mp.RawArray("d", SLOTS)
    free, filled = mp.Semaphore(SLOTS), mp.Semaphore(0)
    mp.Process(target=decode, args=(ring, free, filled), daemon=True).start()
    for step in range(40):
        filled.acquire()  # stuck
        brightness = ring[step % SLOTS]
        if brightness == 0:
            continue
        time.sleep(0.05 * PATIENCE)
        print(f"step {step} loss {1 / (step + brightness):.4f}", flush=True)
        free.release()
