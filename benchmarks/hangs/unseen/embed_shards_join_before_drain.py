"""deadlock: embedding workers are joined before their large results are taken off the queue"""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def embed(shard, results):
    time.sleep(0.2 * PATIENCE)
    results.put((shard, [[shard + i / 7] * 32 for i in range(2000)]))


def main():
    results = mp.Queue()
    workers = [mp.Process(target=embed, args=(shard, results)) for shard in range(3)]
    for worker in workers:
        worker.start()
    print("embedding 3 shards", flush=True)
    for worker in workers:
        worker.join()  # stuck
    print(len(dict(results.get() for _ in workers)), "shards embedded")


if __name__ == "__main__":
    main()
