"""hung: the trainer polls a one-byte counter in shared memory for a value that it cannot hold."""

import multiprocessing as mp
import os
import time
from multiprocessing import shared_memory

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def fill(block, requests):
    while True:
        generation = requests.get()  # stuck
        time.sleep(0.1 * PATIENCE)
        block.buf[0] = generation & 0xFF


if __name__ == "__main__":
    block = shared_memory.SharedMemory(create=True, size=4096)
    requests = mp.SimpleQueue()
    mp.Process(target=fill, args=(block, requests), daemon=True).start()
    block.unlink()
    for step in range(250, 260):
        requests.put(step)
        while block.buf[0] != step:  # stuck
            time.sleep(0.02 * PATIENCE)  # stuck
        print(f"step {step} loss {90 / step:.4f}", flush=True)
