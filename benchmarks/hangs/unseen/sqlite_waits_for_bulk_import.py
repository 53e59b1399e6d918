"""healthy: a metrics write waits in the busy handler while an import holds the database"""

import os
import sqlite3
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
begun = threading.Event()


def import_old_runs():
    with sqlite3.connect("runs.db") as connection:
        for run in range(11):
            connection.execute("insert into metrics values (?, 0.5)", (-run,))
            begun.set()
            time.sleep(0.5 * PATIENCE)


database = sqlite3.connect("runs.db", timeout=40 * PATIENCE, isolation_level=None)
database.execute("create table if not exists metrics (step, loss)")
for step in range(1, 9):
    if step == 5:
        threading.Thread(target=import_old_runs).start()
        begun.wait()
    database.execute("insert into metrics values (?, ?)", (step, 1 / step))
    print(f"step {step} loss {1 / step:.4f}", flush=True)
