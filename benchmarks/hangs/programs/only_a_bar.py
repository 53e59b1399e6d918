"""healthy: a slow bar without newlines"""

import sys
import time

from training import PATIENCE, train

train()
for done in range(24):
    time.sleep(PATIENCE / 2)
    sys.stderr.write(f"\r{done * 4}%|##        | {done}/24 [00:01<00:09, 1.00it/s]")
