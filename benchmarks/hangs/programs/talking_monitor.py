"""hung: starved of batches, while a thread prints its uptime"""

# verdict: warned
import queue
import threading
import time

from training import train


def show():
    began = time.time()
    while True:
        time.sleep(0.5)
        print(f"buffer 0/64, up {time.time() - began:.1f}s")


threading.Thread(target=show, daemon=True).start()
train()
queue.Queue().get()  # stuck
