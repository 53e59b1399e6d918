"""hung: asks an empty queue again after each timeout"""

# verdict: stalled
import contextlib
import queue

from training import train

batches = queue.Queue()
train()
while True:
    with contextlib.suppress(queue.Empty):
        batches.get(timeout=0.3)  # stuck
