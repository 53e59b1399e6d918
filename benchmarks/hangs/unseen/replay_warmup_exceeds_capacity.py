"""hung: the learner waits for more transitions than the replay buffer can hold"""

import collections
import os
import random
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
replay, grown = collections.deque(maxlen=100), threading.Condition()


def actor():
    while True:
        time.sleep(0.1 * PATIENCE)
        with grown:
            replay.extend(random.random() for _ in range(16))
            grown.notify_all()


threading.Thread(target=actor, daemon=True).start()
print("collecting warm-up transitions", flush=True)
with grown:
    while len(replay) < 1000:  # stuck
        grown.wait()  # stuck
print("learning")
