"""healthy: an idle server with `ports`"""

# ports: 6006
import http.server
import threading

from training import PATIENCE, train

train()
server = http.server.HTTPServer(("127.0.0.1", 6006), http.server.BaseHTTPRequestHandler)
threading.Timer(12 * PATIENCE, server.shutdown).start()
serving = threading.Thread(target=server.serve_forever)
serving.start()
serving.join()
