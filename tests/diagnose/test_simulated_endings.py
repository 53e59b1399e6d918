"""Endings that need no real process: the cause, the decision, and what `why` says."""

import pytest

from contrun.watch.metrics import recorder
from contrun.watch.metrics.recorder import GpuSample, Sample
from tests.checkpoint.saves import write
from tests.rig.commands import resumed, why

KALDI_LOGS = {
    "exp/log/train.1.log": "# Ended (code 0) at noon\n",
    "exp/log/train.2.log": """\
ERROR (nnet3-train[5.5]:AllocateNewRegion():cu-allocator.cc:519) Failed to allocate a memory region of 8GB
[ Stack-Trace: ]
/opt/kaldi/src/lib/libkaldi-base.so(kaldi::MessageLogger::LogMessage() const+0xb42) [0x7f3a]
nnet3-train(main+0x5e0) [0x55d1]
nnet3-train(_start+0x2a) [0x55d2]
kaldi::KaldiFatalError
# Ended (code 255) at noon
""",
}
KALDI_FAILS = "echo 'run.pl: 1 / 2 failed, log is in exp/log/train.*.log'; exit 1"


def test_failures_that_differ_are_retried_up_to_max_and_again_after_a_resume(simulate):
    job = simulate("exit 1$CONTRUN_ATTEMPT", resume={"max": 3})
    assert job.supervise()["exit_code"] == 13 and len(job.causes) == 3
    assert "resume.max" in why(job.run)
    assert resumed(job)["exit_code"] == 16 and len(job.causes) == 6
    assert "attempts 1 to 2: 2 error" in why(job.run)


def test_exit_zero_after_a_traceback_is_flagged(simulate):
    lines = ("Traceback (most recent call last):", '  File "train.py", line 2, in <module>', "    1 / 0")
    lines += ("ZeroDivisionError: division by zero", "done")
    job = simulate("; ".join(f"echo '{line}'" for line in lines))
    assert "ZeroDivisionError" in job.supervise()["warnings"][0] and job.causes == ["completed"]
    assert "pipefail" in why(job.run)


@pytest.mark.parametrize(("linked", "cause"), [(False, "gpu_oom"), (True, "error")])
def test_kaldis_error_is_read_from_the_log_it_names_but_through_no_link_on_the_host(
    simulate, tmp_path, linked, cause
):
    # The shell in memory can't change folders, so it passes over the `cd` that the diagnosis reads.
    job = simulate(f"[ a = b ] && cd egs/s5; sleep 1; {KALDI_FAILS}")
    recipe = job.run.work / "egs/s5"

    def write_logs():
        write(recipe, KALDI_LOGS)
        if linked:
            (recipe / "exp").symlink_to((recipe / "exp").rename(tmp_path / "exp"))

    job.at(0.5, write_logs)
    assert job.supervise()["exit_code"] == 1 and job.causes == [cause]
    assert ("From exp/log/train.2.log" in why(job.run)) == (cause == "gpu_oom")


def test_a_run_that_keeps_taking_the_machine_down_is_held(simulate):
    job = simulate("sleep 300", resume="on")
    for number in (1, 2, 3):
        recorder.append(job.run, [Sample(number, number, gpus=(GpuSample("GPU-1", power=346 + number),))])
        job.at(10, lambda: job.runtime.interrupt(interrupted="host"))
        assert job.supervise()["state"] == ("queued" if number < 3 else "failed")
    assert job.causes == ["host_restart"] * 3
    text = why(job.run)
    for part in ("before the machine went down (attempt 3)", "349W", "is held", "power supply", "BIOS"):
        assert part in text
