"""hung: reconnects for ever, with capped back-off, to a tracking server that never listens"""

import os
import socket
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def connect(address):
    delay = 0.1 * PATIENCE
    while True:  # stuck
        try:  # stuck
            return socket.create_connection(address, timeout=PATIENCE)  # stuck
        except OSError:  # stuck
            time.sleep(delay)  # stuck
            delay = min(2 * delay, 3 * PATIENCE)  # stuck


tracker = socket.socket()
tracker.bind(("127.0.0.1", 0))
for step in range(1, 30):
    time.sleep(0.05 * PATIENCE)
    print(f"step {step} loss {2 / step:.4f}", flush=True)
    if step % 10 == 0:
        with connect(tracker.getsockname()) as link:  # stuck
            link.sendall(b"metrics")
