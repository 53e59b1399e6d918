"""healthy: spawned pool workers take a while to load their model before the first result"""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
model = {}


def load_model():
    time.sleep(5 * PATIENCE)
    model["scale"] = 0.5


def predict(value):
    return model["scale"] * value


if __name__ == "__main__":
    print("scoring 200 molecules", flush=True)
    with mp.get_context("spawn").Pool(2, initializer=load_model) as pool:
        total = sum(pool.imap_unordered(predict, range(200), chunksize=10))
    print("mean score", total / 200)
