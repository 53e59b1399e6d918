"""deadlock: a single-threaded reward server answers a batch request by sending requests to itself."""

import http.client
import http.server
import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def get(path):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("GET", path)
    return float(connection.getresponse().read())  # stuck


class Rewards(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        score = 0.5
        if self.path == "/batch":
            score = sum(get("/score") for _ in range(4))  # stuck
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(score).encode())


server = http.server.HTTPServer(("127.0.0.1", 0), Rewards)
threading.Thread(target=server.serve_forever, daemon=True).start()
for step in range(1, 5):
    print(f"step {step} loss {get('/score') / step:.4f}", flush=True)
    time.sleep(0.1 * PATIENCE)
print("validation reward", get("/batch"), flush=True)  # stuck
