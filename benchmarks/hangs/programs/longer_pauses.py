"""healthy: a long pause after a shorter one"""

import time

from training import PATIENCE, train

train()
time.sleep(3 * PATIENCE)
train(5)
time.sleep(11 * PATIENCE)
train(10)
