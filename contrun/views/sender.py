"""The entry point of a notification's sender."""

from contrun.base.processes import run_entry_point

if __name__ == "__main__":
    run_entry_point("contrun.notify.sender")
