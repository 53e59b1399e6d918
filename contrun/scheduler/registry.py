"""Finds a run's scheduler. Only that one is imported."""

from contrun.scheduler.protocol import Scheduler
from contrun.store.durable import names_in
from contrun.store.home import Home


def scheduler_for(on_cluster: bool) -> Scheduler:
    if on_cluster:
        from contrun.scheduler.slurm.scheduler import SlurmScheduler

        return SlurmScheduler()
    from contrun.scheduler.local.scheduler import LocalScheduler

    return LocalScheduler()


def revive(home: Home) -> None:
    """Bring supervision back, after a reboot or if it was all killed, and catch up with the cluster."""
    if names_in(home.cluster_folder):
        scheduler_for(on_cluster=True).refresh(home)
    scheduler_for(on_cluster=False).refresh(home)
