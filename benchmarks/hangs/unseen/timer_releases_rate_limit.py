"""healthy: requests wait on a semaphore that timers refill"""

import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
permits = threading.Semaphore(4)


def request(prompt):
    permits.acquire()
    refill = threading.Timer(5 * PATIENCE, permits.release)
    refill.daemon = True
    refill.start()
    time.sleep(0.03 * PATIENCE)
    return len(prompt)


for index in range(1, 13):
    print(f"prompt {index} tokens {request('word ' * index)}", flush=True)
