"""healthy: silent and idle, but writes files"""

import os
import time

from training import PATIENCE, train

train()
os.makedirs("out/features")
for number in range(24):
    time.sleep(PATIENCE / 2)
    with open(f"out/features/{number}.txt", "w") as file:
        file.write("0.5\n")
