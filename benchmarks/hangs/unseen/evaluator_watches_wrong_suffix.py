"""hung: the evaluator polls for a checkpoint under a suffix that the trainer does not use"""
# command: python evaluator_watches_wrong_suffix.py | tee eval.log

import multiprocessing as mp
import os
import time
from pathlib import Path

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def evaluate():
    while not list(Path().glob("model_*.pth")):  # stuck
        time.sleep(0.5 * PATIENCE)  # stuck
    print("accuracy 0.91", flush=True)


if __name__ == "__main__":
    evaluator = mp.Process(target=evaluate)
    evaluator.start()
    for epoch in range(1, 5):
        time.sleep(0.2 * PATIENCE)
        Path(f"model_{epoch}.pt").write_bytes(bytes(256))
        print(f"epoch {epoch} loss {1.2 / epoch:.4f}", flush=True)
    evaluator.join()  # stuck
