"""deadlock: finished, but a thread keeps it from exiting"""

import queue
import threading

from training import train


def upload():
    queue.Queue().get()  # stuck


threading.Thread(target=upload).start()
train()
print("training finished")
