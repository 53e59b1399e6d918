"""hung: a deadlock while a thread sends heartbeats"""

# verdict: stalled
import socket
import threading
import time

from training import PATIENCE, train


def report():
    with socket.socket(type=socket.SOCK_DGRAM) as line:
        line.bind(("127.0.0.1", 0))
        while True:
            line.sendto(b"alive", line.getsockname())
            time.sleep(PATIENCE / 5)


threading.Thread(target=report, daemon=True).start()
train()
threading.Event().wait()  # stuck
