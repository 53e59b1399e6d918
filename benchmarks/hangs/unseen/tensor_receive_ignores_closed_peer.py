"""hung: a receive loop keeps reading empty chunks after the peer closed in the middle of a tensor."""

import os
import socket
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

SIZE = 4096


def parameter_server(listener):
    connection, _ = listener.accept()
    with connection:
        connection.sendall(bytes(SIZE * 5 + 100))


def receive(connection):
    data = b""
    while len(data) < SIZE:  # stuck
        data += connection.recv(SIZE - len(data))  # stuck
        time.sleep(0.002 * PATIENCE)  # stuck
    return data


listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=parameter_server, args=(listener,)).start()
with socket.create_connection(listener.getsockname()) as link:
    for step in range(1, 11):
        weights = receive(link)  # stuck
        print(f"step {step} loss {len(weights) / SIZE / step:.4f}", flush=True)
