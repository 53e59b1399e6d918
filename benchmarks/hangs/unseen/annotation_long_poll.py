"""healthy: an active-learning loop holds one HTTP request open until the labels are ready."""

import http.client
import http.server
import json
import os
import threading

PATIENCE = float(os.environ.get("PATIENCE", "3"))

labelled = threading.Event()


class Labels(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        labelled.wait()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([0, 1, 1, 0]).encode())


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Labels)
threading.Thread(target=server.serve_forever, daemon=True).start()
for step in range(1, 5):
    print(f"step {step} loss {0.7 / step:.4f}", flush=True)
threading.Timer(19 * PATIENCE, labelled.set).start()
connection = http.client.HTTPConnection(*server.server_address)
connection.request("GET", "/labels")
print("new labels", json.load(connection.getresponse()), flush=True)
server.shutdown()
