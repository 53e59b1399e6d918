"""healthy: a tracking server accepts but never answers, so two reads time out and the run goes offline."""

import os
import socket

PATIENCE = float(os.environ.get("PATIENCE", "3"))

tracker = socket.create_server(("127.0.0.1", 0))


def register():
    for _ in range(2):
        with socket.create_connection(tracker.getsockname(), timeout=9 * PATIENCE) as link:
            link.sendall(b"new run\n")
            try:
                return link.recv(64).decode()
            except TimeoutError:
                continue
    return "offline"


print("registering the run", flush=True)
print("tracking mode:", register(), flush=True)
for step in range(1, 6):
    print(f"step {step} loss {2.0 / step:.4f}", flush=True)
