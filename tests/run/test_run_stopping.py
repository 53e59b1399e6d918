"""Ending a job: by `stop` and by its time limit."""

from textwrap import dedent

import psutil
import pytest

from tests.rig.images import BUSYBOX, PYTHON
from tests.run.jobs import job_file

TRAINER = """
    import os, signal, sys, time

    def save(number, frame):
        print("saving on", signal.Signals(number).name)
        time.sleep(1.5)
        with open("model", "w") as model:
            model.write("whole")
        print("saved")
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    signal.signal(signal.SIGINT, save)
    print("training")
    while True:
        time.sleep(0.1)
"""


def test_a_trainer_behind_a_script_finishes_its_save(any_contrun):
    contrun = any_contrun
    contrun.write("train.py", TRAINER)
    contrun.write("script.sh", "python3 train.py\necho next stage\n")
    run = contrun.up(code=".", command="bash script.sh", stop={"grace": "5m"})
    contrun.wait_for_log(run, "training")
    contrun("stop", run)
    record = contrun.inspect(run)
    assert (record["state"], [one["cause"] for one in record["attempts"]]) == ("stopped", ["stopped"])
    assert (contrun.path(run) / "model").read_text() == "whole"
    log = contrun.logs(run)
    assert "saving on SIGTERM\n" in log and log.endswith("saved\n")
    contrun("stop", run)


# Each runs side by side with the others, with its own name as $1.
PIPELINES = {
    "tee": "$TRAIN $1 2>&1 | tee $1.log",
    "filters": "$TRAIN $1 | grep . | sed s/x/y/ | awk '{print}' | cat >$1.log",
    "loop": '$TRAIN $1 | while read -r line; do echo "$(date) $line"; done >$1.log',
    "fed": "yes | $TRAIN $1 | tee $1.log",
    "named": "mkfifo $1.pipe; cat <$1.pipe >$1.log & $TRAIN $1 >$1.pipe",
    "lingering": "$TRAIN $1 | { cat >$1.log; sleep 3000; }",
}
PIPELINES_WITH_PYTHON = {
    "substituted": "bash -c '$TRAIN $0 > >(tee $0.log) 2>&1' $1",
    "unknown": "$TRAIN $1 | python3 -c 'import sys; sys.stdout.writelines(sys.stdin)' >$1.log",
    "wrapped": "python3 -c 'import os, sys; print(os.popen(sys.argv[1]).read())' \"$TRAIN $1\" >$1.log",
}
TALKING_TRAINER = """
    trap 'sleep 2.5; echo saving; echo whole >$1.model; echo saved; exit' TERM
    echo up >$1.up
    while :; do sleep 0.1; done
"""


def stop_pipelines(bench, pipelines, stop, **keys):
    bench.write("train.sh", TALKING_TRAINER)
    for name, line in pipelines.items():
        bench.write(f"{name}.sh", line)
    # The last one neither handles the signal nor reads its input.
    command = "".join(f"sh {name}.sh {name} & " for name in pipelines) + "yes | sleep 3000 | cat"
    bench.start(command, env={"TRAIN": "sh train.sh"}, stop={"grace": "5m"}, **keys)
    work = bench.run.work
    bench.until(lambda: {path.stem for path in work.glob("*.up")} == set(pipelines))
    stop(bench)
    status = bench.end()
    assert {path.stem for path in work.glob("*.model")} == set(pipelines)
    assert {path.stem for path in work.glob("*.log") if "saved" in path.read_text()} == set(pipelines)
    return status


def contrun_stop(bench):
    bench.job.signal("TERM")


def docker_stop(bench):
    bench.contrun.engine.client.api.stop(bench.job.attempt.container, timeout=300)


def test_what_carries_a_trainers_output_outlives_its_save(any_bench):
    stop_pipelines(any_bench, PIPELINES | PIPELINES_WITH_PYTHON, contrun_stop)


def test_pipelines_are_stopped_in_order_under_busybox(docker_bench):
    stop_pipelines(docker_bench, PIPELINES, contrun_stop, image=BUSYBOX)


@pytest.mark.parametrize("image", [PYTHON, BUSYBOX])
def test_docker_stop_spares_what_carries_a_trainers_output(docker_bench, image):
    pipelines = PIPELINES | (PIPELINES_WITH_PYTHON if image == PYTHON else {})
    assert stop_pipelines(docker_bench, pipelines, docker_stop, image=image).interrupted == "outside"


def test_the_engines_signals_reach_the_trainer_and_not_its_tee_and_its_stop_is_a_stop(contrun):
    contrun.write(
        "train.py", "import signal\nsignal.signal(10, lambda *_: print('nudged'))\n" + dedent(TRAINER)
    )
    command = "trap : USR1; python3 train.py | tee log"
    run = contrun.up(code=".", command=command, stop={"signal": "INT", "grace": "5m"})
    contrun.wait_for_log(run, "training")
    api, container = contrun.engine.client.api, contrun.job_containers()[0]["Id"]
    api.kill(container, "USR1")
    contrun.wait_for_log(run, "nudged")
    api.stop(container, timeout=300)
    assert contrun.wait(run, code=None)["state"] == "stopped"
    assert job_file(contrun, run, "log") == "training\nnudged\nsaving on SIGINT\nsaved\n"


INTERRUPTIBLE = "import time\ntry: print('training'); time.sleep(3000)\nfinally: print('tidied')"


def test_the_stop_signal_can_be_int(host_contrun):
    host_contrun.write("train.py", INTERRUPTIBLE)
    run = host_contrun.up(code=".", command="python3 train.py", stop={"signal": "INT", "grace": "5m"})
    host_contrun.wait_for_log(run, "training")
    host_contrun("stop", run)
    log = host_contrun.logs(run)
    assert "tidied\n" in log and "KeyboardInterrupt" in log


def test_a_job_in_a_container_does_not_ignore_int(docker_bench):
    docker_bench.write("train.py", INTERRUPTIBLE)
    docker_bench.start("python3 train.py", stop={"signal": "INT"})
    docker_bench.wait_for_log("training")
    docker_bench.job.signal("INT")
    docker_bench.end()
    assert "tidied\n" in docker_bench.log and "KeyboardInterrupt" in docker_bench.log


def test_a_job_that_ignores_the_signal_is_killed_with_all_its_children(any_contrun):
    contrun = any_contrun
    bystander = contrun.spawn(["sleep", "3000"])
    name = f"{contrun.root.name}-daemon"
    command = f"trap '' TERM; (exec setsid bash -c 'exec -a {name} sleep 3000' &); sleep 3000 | cat"
    run = contrun.up(command=command, stop={"grace": "200ms"})

    def daemons():
        return [one for one in psutil.process_iter(["cmdline"]) if (one.info["cmdline"] or [""])[0] == name]

    contrun.wait_for(run, lambda _: daemons())
    contrun("stop", run)
    assert contrun.inspect(run)["state"] == "stopped"
    assert daemons() == []
    assert bystander.poll() is None


def test_the_time_limit_is_final_and_lets_the_job_save(host_contrun):
    command = "trap 'echo saved >$CONTRUN_WORK/model; exit 1' TERM; while :; do sleep 0.1; done"
    run = host_contrun.up(command=command, resources={"time": "3s"}, resume="on")
    record = host_contrun.wait(run, code=None)
    assert (record["state"], [one["cause"] for one in record["attempts"]]) == ("failed", ["timeout"])
    assert job_file(host_contrun, run, "model") == "saved\n"
