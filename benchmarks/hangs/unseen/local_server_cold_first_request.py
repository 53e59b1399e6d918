"""healthy: the first request to a local inference server blocks while it warms up"""

import http.client
import http.server
import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep((11 if self.path == "/0" else 0.1) * PATIENCE)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"0.73")


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("evaluating 5 prompts", flush=True)
for prompt in range(5):
    client = http.client.HTTPConnection(*server.server_address)
    client.request("GET", f"/{prompt}")
    print(f"prompt {prompt} score {float(client.getresponse().read())}", flush=True)
server.shutdown()
