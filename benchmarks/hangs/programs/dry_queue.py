"""deadlock: `Queue.get()` after the producer ended"""

import queue
import threading

from training import train

batches = queue.Queue()
threading.Thread(target=lambda: [batches.put(n) for n in range(5)]).start()
for step in range(25):
    batches.get()  # stuck
    train(step, 1)
