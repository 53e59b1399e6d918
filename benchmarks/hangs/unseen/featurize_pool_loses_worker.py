"""deadlock: a pool worker is killed on an oversized molecule and its result never arrives."""

import multiprocessing as mp
import os
import signal
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def featurize(atoms):
    time.sleep(0.1 * PATIENCE)
    if atoms > 5000:
        os.kill(os.getpid(), signal.SIGKILL)
    return [atoms % 7, atoms % 11]


if __name__ == "__main__":
    molecules = [31, 18, 44, 27, 9100, 52, 23]
    with mp.Pool(2) as pool:
        for done, features in enumerate(pool.imap(featurize, molecules), 1):  # stuck
            print(f"featurized {done}/{len(molecules)}: {features}", flush=True)
