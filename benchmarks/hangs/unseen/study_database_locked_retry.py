"""hung: a trial retries its write for ever while another connection has an open transaction"""

import os
import sqlite3
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def record(connection, trial, loss):
    while True:  # stuck
        try:  # stuck
            with connection:  # stuck
                return connection.execute("insert into trials values (?, ?)", (trial, loss))  # stuck
        except sqlite3.OperationalError:  # stuck
            time.sleep(0.3 * PATIENCE)  # stuck


study = sqlite3.connect("study.db", timeout=PATIENCE)
study.execute("create table if not exists trials (number, loss)")
pruner = sqlite3.connect("study.db")
for trial in range(1, 12):
    time.sleep(0.1 * PATIENCE)
    print(f"trial {trial} loss {1 / trial:.4f}", flush=True)
    record(study, trial, 1 / trial)  # stuck
    if trial == 5:
        pruner.execute("delete from trials where loss > 0.4")
