"""The watchdog: how long a job has been idle, what it waits for, and the verdict."""
