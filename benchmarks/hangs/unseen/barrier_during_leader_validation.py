"""healthy: replicas wait at a barrier while the leader validates after each epoch"""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def replica(rank, barrier):
    for epoch in range(1, 3):
        time.sleep(0.2 * PATIENCE)
        if rank == 0:
            print(f"epoch {epoch} loss {1 / epoch:.4f}", flush=True)
            for _ in range(45):
                time.sleep(0.1 * PATIENCE)
        barrier.wait()


if __name__ == "__main__":
    barrier = mp.Barrier(3)
    replicas = [mp.Process(target=replica, args=(rank, barrier)) for rank in range(3)]
    for process in replicas:
        process.start()
    for process in replicas:
        process.join()
