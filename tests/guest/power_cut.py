"""The two boots around a power cut, as `python -m tests.guest.power_cut before` and `after`.

On each runtime an ordinary user's trainer saves without fsync, as real ones do. The cut comes when its
newest save has a name on the disk but no content, so that only contrun's checkpoint is whole.
"""

import os
import pickle
import sys
import time
from pathlib import Path

from tests.core.trainer import weights_after
from tests.core.training import causes
from tests.rig import images
from tests.rig.driver import Contrun
from tests.rig.engine import Engine
from tests.rig.polling import eventually
from tests.rig.users import ordinary_users

CUT = "ready for the power cut"
_NOTES, _ENGINE = Path("/srv/notes"), Path("/srv/engine")
_TRAINER = """
    import glob, hashlib, json, os, time, zipfile

    def wait_for(name):
        print("waiting for", name)
        while os.environ["CONTRUN_ATTEMPT"] == "1" and not os.path.exists(name):
            time.sleep(0.1)

    os.makedirs("exp", exist_ok=True)
    step, weights = 0, "0"
    for path in sorted(glob.glob("exp/*.pt"))[-1:]:
        step, weights = json.loads(zipfile.ZipFile(path).read("state"))
    print("from", step)
    while step < 40:
        step, weights = step + 1, hashlib.sha256(f"{weights}{step}".encode()).hexdigest()
        print("step", step)
        if step % 10 == 0:
            older = glob.glob("exp/*.pt")
            with zipfile.ZipFile(f"exp/step-{step}.pt", "w") as archive:
                archive.writestr("state", json.dumps([step, weights]))
            for path in older:
                os.remove(path)
        if step in (20, 30):
            wait_for(f"go-{step}")
    print("weights", weights)
    """


def before():
    kept = ordinary_users(1)  # never left, as the machine goes down
    (user,) = kept.__enter__()
    contrun = Contrun(Engine.create(_ENGINE).load(images.PYTHON), user=user)
    contrun.write("train.py", _TRAINER)
    keys = {"command": "python3 train.py", "code": ".", "checkpoint": {"paths": ["exp"], "every": "1h"}}
    keys["watchdog"] = "off"  # the end of its helper container would flush the disk
    runs = [contrun.up(name="docker", **keys), contrun.up(name="host", runtime="host", **keys)]
    _NOTES.write_bytes(pickle.dumps((user, contrun.home, runs)))
    os.system(f"sync --file-system {_NOTES}")
    for run in runs:
        contrun.wait_for_log(run, "waiting for go-20")
        contrun("checkpoint", run)
    Path("/proc/sys/vm/dirty_writeback_centisecs").write_text("0")  # as if the cut came within seconds
    folders = [contrun.path(run) for run in runs]
    for work in folders:
        (work / "go-20").touch()
    eventually(lambda: all(os.listdir(work / "exp") == ["step-30.pt"] for work in folders), "the next saves")
    with open("/srv/other", "w") as other:
        os.fsync(other.fileno())  # commits ext4's journal, which has the new names but not their data
    print(CUT, flush=True)
    time.sleep(600)


def after():
    user, home, runs = pickle.loads(_NOTES.read_bytes())
    engine = Engine(_ENGINE)
    engine.start()
    contrun = Contrun(engine, user=user, home=home)
    for run in runs:
        saves = {path.name: path.stat().st_size for path in (home / "runs" / run / "work/exp").iterdir()}
        assert saves == {"step-30.pt": 0}, f"the cut did not tear the save: {saves}"
    try:
        for run in runs:
            record = contrun.wait(run)
            assert causes(record) == ["host_restart", "completed"]
            log = contrun.logs(run)
            assert "from 20\n" in log and log.endswith(f"weights {weights_after(40, '0')}\n"), log
            print(contrun("why", run).stdout)
        eventually(lambda: not contrun.containers(), "the containers to be removed")
    except Exception:
        print(contrun.evidence())
        raise


if __name__ == "__main__":
    {"before": before, "after": after}[sys.argv[1]]()
