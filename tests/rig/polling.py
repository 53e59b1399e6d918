"""Waiting for a condition, in place of sleeping."""

import time

# Generous, because it only costs time when a test is about to fail anyway.
PATIENCE = 90


def eventually(check, what=None, timeout=PATIENCE, interval=0.05):
    """Call `check` until it returns something true, and return that. An AssertionError means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := check():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            code = getattr(check, "__code__", None)
            what = what or (f"{code.co_filename}:{code.co_firstlineno}" if code else repr(check))
            raise AssertionError(f"waited {timeout}s for {what}; last saw {last!r}")
        time.sleep(interval)
        interval = max(interval, min(interval * 1.3, 0.5))
