"""healthy: an idle start-up"""

import time

from training import PATIENCE, train

print("loading the data set")
print("waiting for the licence server")
time.sleep(12 * PATIENCE)
train()
