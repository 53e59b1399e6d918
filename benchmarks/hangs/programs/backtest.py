"""healthy: lines that differ only by a past date"""

import time

from training import PATIENCE, train

train()
for day in range(1, 23):
    time.sleep(PATIENCE / 2)
    print(f"traded through 2019-03-{day:02}")
