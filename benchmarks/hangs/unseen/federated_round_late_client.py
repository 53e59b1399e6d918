"""healthy: an aggregation server blocks in accept until its last client reports"""

import multiprocessing as mp
import os
import socket
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def client(address, delay):
    time.sleep(delay * PATIENCE)
    with socket.create_connection(address) as link:
        link.sendall(b"0.25")


if __name__ == "__main__":
    server = socket.create_server(("127.0.0.1", 0))
    for number, delays in enumerate([(0.1, 0.2, 0.3), (0.1, 0.2, 6.5), (0.1, 0.2, 0.3)], 1):
        for delay in delays:
            mp.Process(target=client, args=(server.getsockname(), delay)).start()
        total = 0
        for _ in delays:
            with server.accept()[0] as link:
                total += float(link.recv(16))
        print(f"round {number} loss {total / number:.4f}", flush=True)
