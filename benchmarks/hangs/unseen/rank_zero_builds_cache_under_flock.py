"""healthy: replicas queue on a file lock while the first one builds the dataset cache"""

import fcntl
import multiprocessing as mp
import os
import tempfile
import time
from pathlib import Path

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def replica(rank, folder):
    cache = Path(folder, "features.bin")
    with open(Path(folder, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cache.exists():
            time.sleep(6 * PATIENCE)
            cache.write_bytes(bytes(4096))
    for step in range(1, 4):
        print(f"rank {rank} step {step} loss {1 / step:.4f}", flush=True)


if __name__ == "__main__":
    print("loading dataset", flush=True)
    with tempfile.TemporaryDirectory(dir=".") as folder, mp.Pool(3) as pool:
        pool.starmap(replica, [(rank, folder) for rank in range(3)], chunksize=1)
