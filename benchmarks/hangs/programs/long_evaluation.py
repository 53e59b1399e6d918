"""healthy: a silent evaluation"""

from training import PATIENCE, compute, train

train()
compute(12 * PATIENCE)
train(5)
