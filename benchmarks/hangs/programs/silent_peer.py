"""hung: `recv()` from a peer that never sends"""

# verdict: waiting
import socket

from training import train

server = socket.create_server(("127.0.0.1", 0))
train()
socket.create_connection(server.getsockname()).recv(1)  # stuck
