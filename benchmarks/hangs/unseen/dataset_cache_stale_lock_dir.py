"""hung: waits for a cache lock directory that a crashed preparation step left behind"""

import multiprocessing as mp
import os
import tempfile
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def acquire(path):
    while True:  # stuck
        try:  # stuck
            return os.mkdir(path)  # stuck
        except FileExistsError:  # stuck
            time.sleep(0.05 * PATIENCE)  # stuck


def prepare(path):
    acquire(path)
    os._exit(1)


if __name__ == "__main__":
    lock = os.path.join(tempfile.mkdtemp(dir="."), "cache.lock")
    helper = mp.Process(target=prepare, args=(lock,))
    helper.start()
    helper.join()
    print("no cached features found, building them", flush=True)
    acquire(lock)  # stuck
    print("training")
