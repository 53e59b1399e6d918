"""deadlock: a worker inherits a held lock"""

import multiprocessing
import threading

from training import train

lock = threading.Lock()


def load():
    lock.acquire()  # stuck


train()
with lock:
    worker = multiprocessing.get_context("fork").Process(target=load)
    worker.start()
worker.join()
