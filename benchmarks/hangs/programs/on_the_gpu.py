import time

from training import PATIENCE, train

train()
time.sleep(12 * PATIENCE)
train(5)
