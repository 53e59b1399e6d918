"""hung: a stage exits but the dashboard that it started keeps the captured pipe open"""

import os
import subprocess
import sys
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
STAGE = """
import subprocess, sys
dashboard = "import socketserver as s; s.TCPServer(('127.0.0.1', 0), s.BaseRequestHandler).serve_forever()"
subprocess.Popen([sys.executable, "-c", dashboard])
print("accuracy 0.87")
"""
for epoch in range(1, 5):
    time.sleep(0.2 * PATIENCE)
    print(f"epoch {epoch} loss {1.4 / epoch:.4f}", flush=True)
report = subprocess.check_output([sys.executable, "-c", STAGE], text=True)  # stuck
print(report)
