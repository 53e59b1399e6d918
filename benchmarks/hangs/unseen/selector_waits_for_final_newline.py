"""hung: a collector selects for ever because the last episode was sent without its newline."""

import os
import selectors
import socket
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

ours, theirs = socket.socketpair()


def simulator():
    for piece in "11.0\n12.5\n14.0\n15.5".splitlines(keepends=True):
        time.sleep(0.1 * PATIENCE)
        theirs.sendall(piece.encode())


threading.Thread(target=simulator).start()
selector = selectors.DefaultSelector()
selector.register(ours, selectors.EVENT_READ)
received = b""
while received.count(b"\n") < 4:  # stuck
    for key, _ in selector.select(timeout=0.5 * PATIENCE):  # stuck
        received += key.fileobj.recv(4096)  # stuck
        print(f"{len(received)} bytes of episodes collected", flush=True)  # stuck
print("mean return", sum(map(float, received.split())) / 4, flush=True)
