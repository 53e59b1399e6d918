"""healthy: a future whose worker runs brief commands"""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from training import PATIENCE, train


def copy_shards():
    end = time.time() + 5 * PATIENCE
    while time.time() < end:
        subprocess.check_call(["sleep", "0.15"])


train()
with ThreadPoolExecutor(1) as pool:
    pool.submit(copy_shards).result()
train(5)
