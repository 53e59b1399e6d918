"""healthy: search workers wait on a managed event until the parent has loaded the index"""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def search(query, ready, index):
    ready.wait()
    return index[query]


def main():
    with mp.Manager() as manager, mp.Pool(2) as pool:
        ready, index = manager.Event(), manager.dict()
        pending = pool.starmap_async(search, [(query, ready, index) for query in range(8)])
        print("loading the retrieval index", flush=True)
        for shard in range(8):
            time.sleep(0.8 * PATIENCE)
            index[shard] = shard / 8
        ready.set()
        print("recall", sum(pending.get()) / 8)


if __name__ == "__main__":
    main()
