"""hung: rejection sampling looks for an unseen item for a user who has seen them all"""

import os
import random
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
ITEMS = 500


def sample_negative(seen):
    while True:  # stuck
        for item in random.choices(range(ITEMS), k=8000):  # stuck
            if item not in seen:  # stuck
                return item
        time.sleep(0.01)  # stuck


history = [set(range(50 * user)) for user in range(1, 11)]
for step, seen in enumerate(history, 1):
    negative = sample_negative(seen)  # stuck
    time.sleep(0.05 * PATIENCE)
    print(f"step {step} loss {0.69 / step:.4f}", flush=True)
