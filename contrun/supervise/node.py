"""The supervisor inside a Slurm allocation. `batch` starts it, and passes on Slurm's TERM."""

import os
import signal
import sys
import threading

from contrun.cluster.allocation import Allocation, granted_gpus, job_name
from contrun.cluster.takeover import remove_leftovers, take_over
from contrun.errors import ContrunError
from contrun.store.home import Home
from contrun.supervise.batch import UNFINISHED, allocation_name
from contrun.supervise.context import Context
from contrun.supervise.daemon import Sleeper, adopt_environment, start_logging
from contrun.supervise.finish import finish
from contrun.supervise.supervisor import Supervisor
from contrun.views import notify


def _take_seat(context: Context, environment: dict[str, str], allocation: str) -> None:
    state, node = context.state, environment.get("SLURMD_NODENAME", "")
    if (state.latest("slurm") or {}).get("allocation") != allocation:
        take_over(context, node)
        context.record("slurm", job=job_name(environment), node=node, allocation=allocation)
    elif state.gpus is not None:
        return  # this allocation's last supervisor was killed
    if context.spec.runtime == "docker":
        from contrun.cluster.images import provide_image

        provide_image(context, node)
        remove_leftovers(context)
    last = state.last
    if last and last.decision and last.decision.action != "finish" and not last.followed:
        context.enter("queued", last.decision.reason)  # it has moved already
    if not state.finished:
        context.record("granted", gpus=granted_gpus(environment) if context.spec.gpus.wanted else ())


def main() -> None:
    run, environment = Home(sys.argv[1]).run(sys.argv[2]), dict(os.environ)
    os.chdir("/")
    sleeper, terminated = Sleeper(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    start_logging()
    # What Slurm and its prologs set wins over what the login node had.
    submitted = {
        name: value for name, value in run.private().environment.items() if not name.startswith("SLURM")
    }
    adopt_environment(submitted | environment)
    allocation = allocation_name()
    state = run.state()
    if not state.finished:
        again = (state.latest("slurm") or {}).get("allocation") == allocation
        with Context(run, seconds=5, new_segment=not again, lock=f"{run.id}-{allocation}") as context:
            state, seat = context.state, Allocation(context, environment, terminated)
            try:
                _take_seat(context, environment, allocation)
            except ContrunError as error:
                finish(context, "failed", str(error), "start_failed")
            Supervisor(context, seat, sleeper).run()
    notify.settle(20)  # the allocation's end would kill the sender
    sys.exit(0 if state.state == "succeeded" else UNFINISHED)


if __name__ == "__main__":
    main()
