"""An endpoint on loopback for Apprise's json:// URLs."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig.polling import eventually

TOKEN = "s3cret-hook-token"


class Webhook:
    """It refuses the first `refusals` messages, and answers none while `answering` is clear."""

    def __init__(self):
        self.messages, self.refusals, self.answering = [], 0, threading.Event()
        self.answering.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.refusals -= 1
                if hook.refusals < 0:
                    hook.messages.append(message)
                hook.answering.wait()
                self.send_response(200 if hook.refusals < 0 else 503)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"json://127.0.0.1:{self._server.server_port}/{TOKEN}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def gets(self, words):
        """Wait for a message with these words in its title."""
        return eventually(lambda: next((one for one in self.messages if words in one["title"]), None), words)
