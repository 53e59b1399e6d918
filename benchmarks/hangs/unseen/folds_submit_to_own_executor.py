"""deadlock: cross-validation folds fill an executor and wait for scoring tasks queued behind them"""

import os
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

PATIENCE = float(os.environ.get("PATIENCE", "3"))
executor = ThreadPoolExecutor(max_workers=3)


def score(fold):
    return 0.8 + fold / 100


def fit(fold):
    for epoch in range(1, 4):
        time.sleep(0.2 * PATIENCE)
        print(f"fold {fold} epoch {epoch} loss {1 / epoch:.3f}", flush=True)
    return executor.submit(score, fold).result()  # stuck


folds = [executor.submit(fit, fold) for fold in range(5)]
for future in as_completed(folds):  # stuck
    print("accuracy", future.result())
