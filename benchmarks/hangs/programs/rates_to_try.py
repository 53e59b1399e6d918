"""healthy: a loop of trainings, of which the first and the last diverge"""

import time

from training import PATIENCE

for rate in (1e6, 0.1, 1e9):
    for step in range(1, 31):
        time.sleep(PATIENCE / 15)
        print(f"step {step}/30 loss {float('nan') if rate > 1 and step > 2 else 1 / step:.3f}")
