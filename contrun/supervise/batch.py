"""The entry point of what a batch script becomes."""

from contrun.base.processes import run_entry_point

if __name__ == "__main__":
    run_entry_point("contrun.scheduler.slurm.batch")
