"""deadlock: the trainer and the weight-averaging thread take two locks in opposite orders"""

import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
weights_lock, average_lock = threading.Lock(), threading.Lock()
state = {"weights": 1.0, "average": 1.0}
copying = threading.Event()


def export_average():
    with average_lock:
        copying.set()
        time.sleep(0.2 * PATIENCE)
        with weights_lock:  # stuck
            print("drift", state["weights"] - state["average"])


for step in range(1, 40):
    with weights_lock:
        state["weights"] *= 0.95
        if step % 10 == 0:
            threading.Thread(target=export_average).start()
            copying.wait()
        with average_lock:  # stuck
            state["average"] = 0.9 * state["average"] + 0.1 * state["weights"]
    print(f"step {step} loss {state['weights']:.4f}", flush=True)
    time.sleep(0.05 * PATIENCE)
