"""healthy: after a banner, training reports only to a CSV file from a worker thread"""

import csv
import os
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def train():
    with open("history.csv", "w", newline="", buffering=1) as out:
        writer = csv.writer(out)
        writer.writerow(["epoch", "loss"])
        for epoch in range(1, 37):
            time.sleep(0.5 * PATIENCE)
            writer.writerow([epoch, 1 / epoch])
    return 1 / epoch


print("writing metrics to history.csv", flush=True)
with ThreadPoolExecutor(1) as executor:
    print("final loss", executor.submit(train).result())
