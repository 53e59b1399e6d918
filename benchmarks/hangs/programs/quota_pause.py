"""healthy: announces a pause for a quota, and sleeps past every limit"""

import time

from training import PATIENCE, train

train()
print("quota used up; pausing")
time.sleep(34 * PATIENCE)
train(5)
