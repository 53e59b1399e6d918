"""healthy: a coordinator selects in a loop until three workers with slow start-ups have registered."""

import multiprocessing as mp
import os
import selectors
import socket
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def worker(address, rank):
    time.sleep((12 + 3 * rank) * PATIENCE)
    with socket.create_connection(address) as link:
        link.sendall(bytes([rank]))


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    for rank in range(3):
        mp.Process(target=worker, args=(listener.getsockname(), rank)).start()
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    print("waiting for 3 workers", flush=True)
    ranks = set()
    while len(ranks) < 3:
        if selector.select(timeout=0.3 * PATIENCE):
            with listener.accept()[0] as connection:
                ranks.add(connection.recv(1))
    for step in range(1, 5):
        print(f"step {step} loss {1.5 / step:.4f}", flush=True)
