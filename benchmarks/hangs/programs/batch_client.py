"""healthy: polls a batch service until its answer is ready"""

import http.server
import threading
import time
import urllib.request

from training import PATIENCE, train

due = time.time() + 14 * PATIENCE


class Service(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if time.time() > due else 202)
        self.end_headers()

    def log_message(self, *_):
        pass


service = http.server.HTTPServer(("127.0.0.1", 0), Service)
threading.Thread(target=service.serve_forever, daemon=True).start()
train()
while urllib.request.urlopen(f"http://127.0.0.1:{service.server_port}").status == 202:
    time.sleep(PATIENCE / 2)
train(5)
