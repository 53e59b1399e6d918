"""healthy: pretrained weights arrive slowly over a socket and are kept in memory without any output."""

import hashlib
import multiprocessing as mp
import os
import socket
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def mirror(listener):
    connection, _ = listener.accept()
    with connection:
        for _ in range(70):
            connection.sendall(bytes(2048))
            time.sleep(0.3 * PATIENCE)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    mp.Process(target=mirror, args=(listener,)).start()
    print("fetching pretrained weights", flush=True)
    with socket.create_connection(listener.getsockname()) as link:
        weights = link.makefile("rb").read()
    print("digest", hashlib.sha256(weights).hexdigest()[:12], flush=True)
    for step in range(1, 5):
        print(f"step {step} loss {0.6 / step:.4f}", flush=True)
