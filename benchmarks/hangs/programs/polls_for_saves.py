"""healthy: an evaluator polls a folder for the next save"""

import glob
import threading
import time

from training import PATIENCE, train

train()
stop, due = threading.Event(), time.time() + 12 * PATIENCE
while not glob.glob("next.pt") and time.time() < due:
    stop.wait(0.3)
train(5)
