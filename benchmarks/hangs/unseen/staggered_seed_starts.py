"""healthy: seeds start far apart to spare shared storage, each after one long sleep"""
# command: python staggered_seed_starts.py 2>&1 | tee seeds.log

import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def run(seed):
    time.sleep(seed * 16 * PATIENCE)
    for step in range(1, 6):
        time.sleep(0.1 * PATIENCE)
        print(f"seed {seed} step {step} loss {1 / (step + seed):.4f}", flush=True)


runs = [threading.Thread(target=run, args=(seed,)) for seed in range(3)]
for thread in runs:
    thread.start()
for thread in runs:
    thread.join()
print("all seeds finished")
