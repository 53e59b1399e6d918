"""The entry point of a supervisor on a node."""

from contrun.base.processes import run_entry_point

if __name__ == "__main__":
    run_entry_point("contrun.scheduler.slurm.node")
