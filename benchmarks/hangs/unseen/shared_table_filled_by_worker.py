"""healthy: the trainer polls a flag in shared memory while a worker slowly fills the embedding table."""

import multiprocessing as mp
import os
import time
from multiprocessing import shared_memory

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def fill(table):
    for row in range(1, 37):
        time.sleep(0.5 * PATIENCE)
        table.buf[row] = row
    table.buf[0] = 1


if __name__ == "__main__":
    table = shared_memory.SharedMemory(create=True, size=64)
    worker = mp.Process(target=fill, args=(table,))
    worker.start()
    print("loading embeddings", flush=True)
    while not table.buf[0]:
        time.sleep(0.05 * PATIENCE)
    for step in range(1, 5):
        print(f"step {step} loss {1 / table.buf[step]:.4f}", flush=True)
    worker.join()
    table.close()
    table.unlink()
