"""deadlock: two threads take two locks in opposite order"""

import threading

from training import train

model, data, both_hold_one = threading.Lock(), threading.Lock(), threading.Barrier(2)


def save():
    with data:
        both_hold_one.wait()
        model.acquire()


train()
threading.Thread(target=save).start()
with model:
    both_hold_one.wait()
    data.acquire()  # stuck
