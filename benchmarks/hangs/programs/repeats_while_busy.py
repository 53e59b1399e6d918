"""healthy: repeats one line while it compiles"""

import time

from training import PATIENCE, compute, train

train()
for _ in range(24):
    print(time.strftime("%H:%M:%S"), "still compiling")
    compute(PATIENCE / 2)
