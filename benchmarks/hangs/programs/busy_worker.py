"""healthy: `Pool.apply()` on a busy worker"""

import multiprocessing

from training import PATIENCE, compute, train

train()
with multiprocessing.Pool(1) as pool:
    pool.apply(compute, (12 * PATIENCE,))
train(5)
