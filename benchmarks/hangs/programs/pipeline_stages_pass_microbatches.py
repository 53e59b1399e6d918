"""healthy: three threads pass micro-batches along bounded queues during a long silent evaluation."""

import os
import queue
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def stage(inbox, outbox, seconds):
    for item in iter(inbox.get, None):
        time.sleep(seconds)
        outbox.put(item + 1)
    outbox.put(None)


for step in range(1, 5):
    print(f"step {step} loss {2.4 / step:.4f}", flush=True)
links = [queue.Queue(), queue.Queue(1), queue.Queue(1), queue.Queue()]
for index, cost in enumerate((0.1, 0.5, 0.2)):
    threading.Thread(target=stage, args=(links[index], links[index + 1], cost * PATIENCE)).start()
for microbatch in [*range(30), None]:
    links[0].put(microbatch)
outputs = list(iter(links[-1].get, None))
print(f"evaluated {len(outputs)} micro-batches", flush=True)
