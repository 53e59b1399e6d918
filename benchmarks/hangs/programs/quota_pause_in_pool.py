"""healthy: a future whose worker backs off in short sleeps"""

import time
from concurrent.futures import ThreadPoolExecutor

from training import PATIENCE, train


def ask():
    for _ in range(24):
        time.sleep(PATIENCE / 2)


train()
with ThreadPoolExecutor(1) as pool:
    pool.submit(ask).result()
train(5)
