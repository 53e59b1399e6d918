"""The entry point of a preparer."""

from contrun.base.processes import run_entry_point

if __name__ == "__main__":
    run_entry_point("contrun.scheduler.local.preparer")
