"""healthy: an idle CPU while the GPU works"""

# gpus: working
import time

from training import PATIENCE, train

train()
time.sleep(12 * PATIENCE)
train(5)
