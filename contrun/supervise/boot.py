"""The entry point that boot entries import."""

from contrun.base.processes import run_entry_point


def main() -> None:
    run_entry_point("contrun.scheduler.local.boot")
