"""healthy: a thread passes results through a pipe, while the main one waits with a timeout"""

import multiprocessing
import threading
import time

from training import PATIENCE, train

ours, theirs = multiprocessing.Pipe()


def simulate():
    for left in reversed(range(24)):
        time.sleep(PATIENCE / 2)
        theirs.send(left)


train()
threading.Thread(target=simulate, daemon=True).start()
while not ours.poll(0.2) or ours.recv():
    pass
train(5)
