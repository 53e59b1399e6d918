"""healthy: stopping a logging listener waits for a slow handler to work off its backlog"""

import logging
import logging.handlers
import os
import queue
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


class RemoteHandler(logging.Handler):
    def emit(self, record):
        time.sleep(0.35 * PATIENCE)


records = queue.Queue()
listener = logging.handlers.QueueListener(records, RemoteHandler())
handlers = [logging.StreamHandler(), logging.handlers.QueueHandler(records)]
logging.basicConfig(level=logging.INFO, handlers=handlers, format="%(asctime)s %(message)s")
listener.start()
for step in range(1, 19):
    time.sleep(0.02 * PATIENCE)
    logging.info("step %d loss %.4f", step, 3 / step)
listener.stop()
