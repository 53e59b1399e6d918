"""healthy: a labelling loop sits out a quota window in one long sleep"""

import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


class QuotaError(Exception):
    retry_after = 42 * PATIENCE


def label(batch, used):
    if used >= 6:
        raise QuotaError
    time.sleep(0.1 * PATIENCE)
    return batch % 3


used = 0
for batch in range(1, 11):
    try:
        result = label(batch, used)
    except QuotaError as error:
        time.sleep(error.retry_after)
        used, result = 0, label(batch, 0)
    used += 1
    print(f"batch {batch} label {result}", flush=True)
