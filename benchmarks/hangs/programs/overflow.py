"""healthy: NaN at the start, and in the validation loss"""

import time

from training import train

for step in range(1, 9):
    print(f"step {step} loss nan")
    time.sleep(0.05)
train(8)
for step in range(14, 60):
    print(f"step {step} loss 0.1 val_loss nan")
    time.sleep(0.1)
