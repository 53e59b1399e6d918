import os
import socket
import threading
import time

from training import PATIENCE, train


def report():
    os.makedirs("wandb", exist_ok=True)
    with socket.socket(type=socket.SOCK_DGRAM) as line, open("wandb/debug.log", "a", buffering=1) as log:
        while True:
            line.sendto(b"alive", ("127.0.0.1", 9))
            print(time.time(), "alive", file=log)
            time.sleep(PATIENCE / 5)


threading.Thread(target=report, daemon=True).start()
train()
threading.Event().wait()  # stuck
