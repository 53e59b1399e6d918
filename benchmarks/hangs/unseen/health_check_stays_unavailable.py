"""hung: the teacher model failed to load, so its health check answers 503 to every retry."""

import http.client
import http.server
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PATIENCE = float(os.environ.get("PATIENCE", "3"))

loading = ThreadPoolExecutor(1).submit(Path("teacher/weights.bin").read_bytes)


class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if loading.done() and not loading.exception() else 503)
        self.end_headers()

    def log_message(self, *args):
        pass


def status():
    connection = http.client.HTTPConnection(*server.server_address)  # stuck
    connection.request("GET", "/health")  # stuck
    return connection.getresponse().status  # stuck


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Health)
threading.Thread(target=server.serve_forever, daemon=True).start()
for step in range(1, 5):
    print(f"warm-up step {step} loss {4 / step:.4f}", flush=True)
while status() != 200:  # stuck
    time.sleep(0.7 * PATIENCE)  # stuck
print("starting distillation", flush=True)
