"""deadlock: `Pool.map()` whose worker died"""

import multiprocessing
import os

from training import train


def features(number):
    if number == 3:
        os._exit(1)
    return number


train()
with multiprocessing.Pool(2) as pool:
    pool.map(features, range(8), chunksize=1)  # stuck
