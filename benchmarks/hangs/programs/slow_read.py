"""healthy: reads a file at 2.5KB a second"""

import sys
import time

from training import PATIENCE, train

train()
with open(sys.executable, "rb", buffering=0) as corpus:
    for _ in range(int(60 * PATIENCE)):
        corpus.read(512)
        time.sleep(0.2)
