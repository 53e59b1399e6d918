"""deadlock: one replica has an extra batch and waits at a barrier that the others have left"""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def replica(rank, barrier):
    for step, _ in enumerate(range(rank, 25, 3), 1):
        time.sleep(0.08 * PATIENCE)
        barrier.wait()  # stuck
        if rank == 0:
            print(f"step {step} loss {2.3 * 0.9**step:.4f}", flush=True)


def main():
    barrier = mp.Barrier(3)
    replicas = [mp.Process(target=replica, args=(rank, barrier)) for rank in range(3)]
    for process in replicas:
        process.start()
    for process in replicas:
        process.join()  # stuck


if __name__ == "__main__":
    main()
