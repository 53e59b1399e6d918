"""healthy: `Event.wait()` until a timer fires"""

import threading

from training import PATIENCE, train

train()
due = threading.Event()
threading.Timer(12 * PATIENCE, due.set).start()
due.wait()
train(5)
