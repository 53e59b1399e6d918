"""healthy: futures whose workers sleep"""

import time
from concurrent.futures import ThreadPoolExecutor

from training import PATIENCE, train

train()
with ThreadPoolExecutor(2) as pool:
    list(pool.map(time.sleep, [5 * PATIENCE] * 2))
train(5)
