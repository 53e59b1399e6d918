"""healthy: a silent download at 20KB a second"""

import socket
import threading
import time

from training import PATIENCE, train

server = socket.create_server(("127.0.0.1", 0))


def serve():
    connection, _ = server.accept()
    with connection:
        for _ in range(int(120 * PATIENCE)):
            connection.sendall(bytes(2000))
            time.sleep(0.1)


train()
threading.Thread(target=serve).start()
source = socket.create_connection(server.getsockname())
while source.recv(65536):
    pass
