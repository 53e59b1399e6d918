"""Keeps real runs of today's storage format, which every later version must open.

    unshare --uts python -m tests.stored.keep

Run it as root once for each new `FORMAT`. A folder that it has written is never changed.
"""

import json
import os
import socket
import sys
import tarfile
from contextlib import closing
from pathlib import Path

from contrun.store.run import FORMAT
from tests.core.training import trainer_keys
from tests.rig.driver import Contrun
from tests.rig.engine import Engine
from tests.rig.images import PYTHON
from tests.rig.nvml import Nvml
from tests.rig.polling import eventually
from tests.rig.users import ordinary_users

HOST = "lab"


def stopped_on_the_host(contrun):
    run = contrun.up(name="stopped", runtime="host", **trainer_keys(contrun, HOLD=22))
    contrun.wait_for_log(run, "holding")
    contrun("checkpoint", run)
    contrun("stop", run)
    return run


def hung_in_a_container(contrun):
    keys = trainer_keys(contrun, HOLD=22, HANG=1)
    keys["checkpoint"]["commit"] = True
    contrun.wait(contrun.up(name="hung", gpus=1, watchdog={"patience": "3s"}, **keys))


def sweep(contrun):
    contrun.up_all(name="sweep", command=r'printf "bar\r\377 $CODE\n"; exit $CODE', matrix={"CODE": [0, 3]})
    contrun("wait", "sweep", code=3)


def as_shown(contrun, record):
    run = record["id"]
    return {
        "inspect": record,
        "log": contrun.logs(run, text=False).decode("latin-1"),
        "metrics": contrun.json("metrics", run, "--json"),
    }


def main():
    folder = Path(__file__).with_name(f"format-{FORMAT}")
    if folder.exists():
        sys.exit(f"{folder} is there already")
    if os.readlink("/proc/self/ns/uts") == os.readlink(f"/proc/{os.getppid()}/ns/uts"):
        sys.exit("run it under `unshare --uts`: it sets the host name, to keep yours out of the files")
    socket.sethostname(HOST)
    with (
        Engine.create() as engine,
        ordinary_users(1) as (user,),
        closing(Nvml(1)) as nvml,
        Contrun(engine.load(PYTHON), user=user, env=nvml.env) as contrun,
    ):
        contrun("export", stopped_on_the_host(contrun), "-o", contrun.root / "export.tar.gz")
        hung_in_a_container(contrun)
        sweep(contrun)
        eventually(lambda: not contrun.processes())
        runs = [as_shown(contrun, record) for record in contrun.json("ps", "-a", "--json")]
        folder.mkdir()
        (folder / "shown.json").write_text(json.dumps({"root": str(contrun.root), "runs": runs}) + "\n")
        (folder / "export.tar.gz").write_bytes((contrun.root / "export.tar.gz").read_bytes())
        with tarfile.open(folder / "state.tar.gz", "w:gz") as archive:
            archive.add(contrun.home, "state")


if __name__ == "__main__":
    main()
