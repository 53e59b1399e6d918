"""hung: training ends but a monitoring thread that is not a daemon is never stopped"""

import os
import resource
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


class Monitor(threading.Thread):
    def __init__(self):
        super().__init__()
        self.stopping, self.peak = threading.Event(), 0

    def run(self):
        while not self.stopping.wait(0.4 * PATIENCE):  # stuck
            self.peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # stuck


monitor = Monitor()
monitor.start()
for epoch in range(1, 7):
    time.sleep(0.15 * PATIENCE)
    print(f"epoch {epoch} loss {0.9 / epoch:.4f}", flush=True)
print(f"done, peak memory {monitor.peak} kB", flush=True)
