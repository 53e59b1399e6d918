"""deadlock: two peers each send a large gradient over loopback before either receives"""

import multiprocessing as mp
import os
import socket
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def train(link, rank):
    for step in range(1, 12):
        time.sleep(0.08 * PATIENCE)
        size = 1024 if step < 7 else 48_000_000
        link.sendall(bytes(size))  # stuck
        link.recv(size, socket.MSG_WAITALL)
        if rank == 0:
            print(f"step {step} loss {2 / step:.4f}", flush=True)


def peer(address):
    train(socket.create_connection(address), 1)  # stuck


if __name__ == "__main__":
    server = socket.create_server(("127.0.0.1", 0))
    mp.Process(target=peer, args=(server.getsockname(),)).start()
    train(server.accept()[0], 0)  # stuck
