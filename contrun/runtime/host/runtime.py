"""The host runtime, which needs no engine and has no images."""

import os
import resource
from collections.abc import Sequence
from typing import Any

from contrun.runtime import environment
from contrun.runtime.host.process import HostJob, host_workdir
from contrun.runtime.job import StartError
from contrun.runtime.protocol import Checked, Runtime
from contrun.spec.model import Spec
from contrun.store.home import Home
from contrun.store.run import Run
from contrun.store.state import Attempt


class HostRuntime(Runtime):
    def check(self, home: Home, specs: Sequence[Spec], image_id: str | None, endpoint: str | None) -> Checked:
        return Checked(warnings=[text for spec in specs for text in check_host(spec)])

    def job(self, run: Run, attempt: Attempt) -> HostJob:
        return HostJob(run, attempt)

    def preview(self, run: Run, attempt: Attempt, checked: Checked) -> dict[str, Any]:
        process = {"cwd": str(host_workdir(run)), "env": environment.on_host(run, attempt)}
        return {"command": run.spec.command, "process": process}


RUNTIME = HostRuntime()


def check_host(spec: Spec) -> list[str]:
    """Refuse a ulimit that can't be granted, and report each limit that a plain process won't have."""
    resources = spec.resources
    for name, (_, hard) in resources.ulimits.items():
        number = getattr(resource, f"RLIMIT_{name.upper()}", None)
        if number is None:
            raise StartError(f"the host runtime can't set the ulimit {name}", "remove it from the spec")
        ceiling = resource.getrlimit(number)[1]
        if ceiling >= 0 and not 0 <= hard <= ceiling and os.getuid():
            raise StartError(f"the ulimit {name} is above your own limit", f"use {ceiling} or less")
    asked = {"cpus": resources.cpus, "pids": resources.pids, "shm": resources.shm}
    warnings = [
        f"the host runtime can't enforce `resources.{key}`; the Docker runtime can"
        for key, value in asked.items()
        if value and not (key == "cpus" and spec.on_cluster)
    ]
    if resources.memory:
        warnings.append(
            "on the host runtime the kernel doesn't enforce `resources.memory`: "
            "contrun looks twice a second, and ends a job that is over it"
        )
    warnings += [
        f"the host runtime can't make {volume.target} read-only"
        for volume in spec.volumes
        if volume.read_only
    ]
    return warnings
