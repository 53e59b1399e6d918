"""Who is named for a hang or a crash, on jobs that record_endings.py ran, and on made-up ones."""

import json
import re
from dataclasses import replace

import pytest

from contrun.base.records import from_data
from contrun.diagnose.conclude import with_output
from contrun.diagnose.diagnosis import diagnose
from contrun.diagnose.facts import Facts
from contrun.diagnose.findings import from_evidence
from contrun.diagnose.side_logs import with_side_log
from contrun.watch import describe
from contrun.watch.culprit import ranks, startup
from contrun.watch.evidence import Evidence, Frame, JobProcess, Thread, Wait
from contrun.watch.observed import Observed
from contrun.watch.stacks.job_files import is_inside
from tests.diagnose.record_endings import ENDINGS, JOBS, program
from tests.diagnose.test_rules import CUDA_OOM, GPU, MORE_STEPS, SPEC, STEPS, hung, outcome, raised

# The rule, and a pattern for the summary.
EXPECTED = {
    "rank_deadlocks": ("odd_rank", "^hung on rank 1 at step 5 .*; ranks 0, 2 wait at train.py:10$"),
    "rank_calls_alone": (
        "collective",
        "^hung on rank 1 .* other ranks don't make; rank 0 waits at train.py:10",
    ),
    "rank_segfaults": ("signal", "^died of SIGSEGV on rank 1 at step "),
    "spawned_rank_deadlocks": ("queue", "^hung on rank 1 .*; rank 0 waits at train.py:7$"),
    "rank_never_started": ("rendezvous", "ranks 1-2 of 3 to join the rendezvous on 127.0.0.1:29411$"),
    "node_never_started": ("rendezvous", "node 1 of 2 to join the rendezvous on 127.0.0.1:29411$"),
    "host_name": ("unresolved", "the host name [0-9a-f]{12}, which doesn't resolve$"),
    "lock_file": ("file_lock", r"the lock file /job/(0f){70}\.lock \(2h old\)$"),
    "own_lock_loop": ("file_lock", r"the lock file features.lock \(2d old\)$"),
    "worker_killed": ("worker_killed", r"after its worker \(pid \d+\) died of SIGKILL$"),
    "pool_worker_segfaults": ("worker_killed", "after a worker died of SIGSEGV in train.py:4$"),
    "pool_worker_killed": ("lost_task", "workers are all idle$"),
    "child_wants_input": ("child_reads", "its child sort .*; sort is waiting on a pipe for input$"),
    "child_fills_its_pipe": ("pipe_full", "its child seq .*; seq is waiting on a pipe that is full$"),
    "parallel_job_hangs": ("hang", r"^hung in job 2 \(exp/log/align.2.log\) in train.py:4"),
    "task_died": ("worker_died", r"after the task sample\(\) died: KeyError: 'prompt'$"),
    "await_for_ever": ("await", "at an `await` that nothing completes$"),
    "producer_ended": ("queue_dry", "whose producer has ended$"),
    "finished_at_exit": ("hang_at_exit", "^finished at step 5 of 9, then hung at exit$"),
    "crashed_at_exit": ("exception", "KeyError: 1; then it hung instead of exiting$"),
    "breakpoint": ("debugger", "^entered the debugger"),
    "missing_module": ("missing_module", "No module named 'torhc'$"),
    "inside_a_library": ("silence", "in train.py:5"),
}


def recorded(name, spec=SPEC):
    saved = json.loads((ENDINGS / f"{name}.json").read_text())
    evidence = from_data(Evidence, saved["evidence"]) if "evidence" in saved else None
    seen = from_data(Observed, saved["observed"])
    facts = Facts(spec, "abc", saved["code"], "hang" if evidence else None, evidence=evidence, observed=seen)
    output = saved["output"].encode()
    cut = evidence.log_size if evidence else len(output)
    return with_output(facts, output[:cut], output[cut:])


def advice(found):
    return " ".join(found.advice)


@pytest.mark.parametrize("name", JOBS)
def test_a_real_job_is_blamed_on_the_right_line(name):
    facts = recorded(name)
    found = diagnose(facts)
    rule, pattern = EXPECTED[name]
    assert found.rule == rule
    assert re.search(pattern, found.summary), found.summary
    marked = [number for number, line in enumerate(program(name).splitlines(), 1) if line.endswith("# <-")]
    assert not marked or f"in train.py:{marked[0]}" in found.summary
    assert "NCCL" not in advice(found)
    assert facts.tier != "blocked" or "patience" not in advice(found)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("rank_deadlocks", "^rank 1 is waiting on a lock .* at /job/train.py:9 .*; ranks 0, 2 wait at "),
        ("rank_never_started", "^waiting for ranks 1-2 of 3 to join the rendezvous on 127.0.0.1:29411 at "),
        ("host_name", r"^waiting for the host name \w+, which doesn't resolve"),
        ("own_lock_loop", r"^waiting for the lock file features.lock \(2d old\) at /job/train.py:6"),
        ("worker_killed", r"; its worker \(pid \d+\) died of SIGKILL$"),
        ("parallel_job_hangs", "; its log is /job/exp/log/align.2.log$"),
    ],
)
def test_warnings_and_stacks_say_the_same(name, said):
    evidence = recorded(name).evidence
    assert re.search(said, describe.doing(evidence.processes))
    assert re.search(said, describe.render(evidence)[0])


def test_the_evidence_keeps_to_what_bears_on_the_hang():
    def shown(name):
        evidence = recorded(name).evidence
        return "\n".join(from_evidence(evidence)), "\n".join(describe.render(evidence))

    for text in shown("worker_killed"):
        assert "died of SIGKILL" in text and "py-spy" not in text
    for text in shown("inside_a_library"):
        assert "(libsqlite3.so" in text
    assert "Ranks 0, 2 at train.py:10" in shown("rank_deadlocks")[0]
    why, stacks = shown("producer_ended")
    assert "notes.get()" in stacks and "notes.get()" not in why
    found = diagnose(recorded("parallel_job_hangs"))
    assert (found.detail["side_log"], found.lines) == ("exp/log/align.2.log", ("aligning utterance 17",))


def test_advice_on_a_host_name_fits_the_network():
    offline = advice(diagnose(recorded("host_name", replace(SPEC, network="none"))))
    assert "network: none" in offline and "--master_addr 127.0.0.1" in offline
    assert "network: none" not in advice(diagnose(recorded("host_name")))
    retry = "[W1 socket.cpp:764] [c10d] The IPv6 network addresses of (gpu7, 29500) cannot be retrieved\n"
    gave_up = raised("DistNetworkError: The client socket has timed out trying to connect to (gpu7, 29500).")
    assert outcome(retry + gave_up).summary == "could not resolve the host name gpu7 in train.py:7"
    assert outcome(retry + raised("KeyError: 1")).rule == "exception"
    assert startup.unresolved_host([retry]) is None


BARRIER = Frame("barrier", "/env/torch/distributed/distributed_c10d.py", 9)


def rank(number, line, *inner, state="S", helper="cuda-EvtHandlr"):
    frames = (*inner, Frame("<module>", "/job/train.py", line, True))
    wait = Wait("lock", timed=False) if state == "S" else None
    main = Thread(1, main=True, state=state, wait=wait, frames=frames)
    return JobProcess(10 + number, 1, python=True, threads=(main, Thread(2, helper)), rank=number)


def hung_ranks(*processes, env=None, spec=GPU, **facts):
    numbers = {one.pid: one.rank for one in processes}
    ordered = ranks.with_ranks(processes, numbers, dict.fromkeys(numbers, env or {}))
    evidence = Evidence(0, 1, "collective", processes=tuple(ordered))
    return outcome("", 143, spec, ending="hang", evidence=evidence, **facts)


def test_the_odd_rank_leads():
    spinning = [rank(number, 30, state="R") for number in (0, 1, 3)]
    assert ranks.odd_ones([*spinning, rank(2, 40, BARRIER)]) == (2,)
    assert ranks.odd_ones([spinning[0], rank(1, 12)]) == (1,)
    assert ranks.odd_ones([rank(0, 40, BARRIER), rank(1, 12), rank(2, 12)]) == (1, 2)
    assert ranks.odd_ones([rank(0, 40, BARRIER), rank(1, 12, state="R", helper="gloo_tcp_loop")]) == (1,)
    assert ranks.odd_ones(spinning) == ()
    assert hung_ranks(*spinning, rank(2, 12)).summary.endswith("; ranks 0-1, 3 stand at train.py:30")
    left = hung_ranks(*spinning, env={"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "4"})
    assert left.summary.endswith("; rank 2 had exited")
    assert "exited" not in hung_ranks(*spinning, env={"WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4"}).summary


def test_advice_on_ranks_fits_the_back_end_and_the_step_and_is_not_repeated():
    both = (rank(0, 30, state="R"), rank(1, 30, state="R"))
    assert "NCCL_P2P_DISABLE" in advice(hung_ranks(*both))
    gloo = [rank(number, 30, BARRIER, helper="gloo_tcp_loop") for number in (0, 1)]
    for found in (
        hung_ranks(*gloo),
        hung_ranks(*both, observed=Observed(first_step=1, step=20)),
        hung_ranks(*both, spec=replace(GPU, env={"NCCL_P2P_DISABLE": "1"})),
    ):
        assert found.rule == "collective" and "NCCL" not in advice(found)


@pytest.mark.parametrize(
    ("variables", "numbers"),
    [
        ([{"SLURM_PROCID": "0"}, {"SLURM_PROCID": "0"}, {"SLURM_PROCID": "0"}], {}),
        ([{"SLURM_PROCID": "1"}, {"RANK": "2", "LOCAL_RANK": "0"}, {"RANK": "3"}], {2: 2, 3: 3}),
        ([{"SLURM_PROCID": "0"}, {"LOCAL_RANK": "1"}, {"LOCAL_RANK": "2"}], {1: 0, 2: 1, 3: 2}),
        ([{}, {"OMPI_COMM_WORLD_RANK": "1"}, {"OMPI_COMM_WORLD_RANK": "0"}], {2: 1, 3: 0}),
        ([{"RANK": "high"}, {"RANK": "high"}, {"RANK": ""}], {}),
    ],
    ids=["sbatch", "torchrun", "lightning", "mpirun", "no number"],
)
def test_ranks_are_numbered_as_their_launcher_did(variables, numbers):
    family = [JobProcess(1), JobProcess(2, 1), JobProcess(3, 1)]
    assert ranks.numbered(family, dict(enumerate(variables, 1))) == numbers


def test_a_crash_names_its_rank():
    def on(prefix, text):
        return "".join(f"{prefix}{line}\n" for line in text.splitlines())

    for prefix in ("[rank3]: ", "[1,3]<stderr>:", " 3: "):
        assert (
            outcome(on(prefix, raised("KeyError: 1"))).summary
            == "failed on rank 3 in train.py:7: KeyError: 1"
        )
    assert outcome(on("[rank3]: ", raised(CUDA_OOM))).summary.startswith("ran out of GPU memory on rank 3")
    spawn = raised(
        "torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with signal SIGSEGV"
    )
    assert outcome(spawn).summary == "died of SIGSEGV on rank 2"


@pytest.mark.parametrize(
    ("closing", "cause", "summary"),
    [
        ("Ended (code 137) at noon", "oom", "was killed with SIGKILL (code 137) in job 4 (log/a.4.log)"),
        ("Ended (code 139) at noon", "error", "died of SIGSEGV (code 139) in job 4 (log/a.4.log)"),
        ("Ended (code 0; signal 11) at noon", "error", "died of SIGSEGV (code 139) in job 4 (log/a.4.log)"),
        ("Finished at noon with status 137", "oom", "was killed with SIGKILL (code 137) in job 4"),
        ("Ended (code 3) at noon", "error", "exited with code 3 in job 4 (log/a.4.log)"),
    ],
)
def test_a_parallel_job_is_named_with_its_log_and_closing_code(closing, cause, summary):
    tail = f"# align 4\nLOG (align) utterance 16\nLOG (align) utterance 17\n# {closing}\n"
    found = diagnose(with_side_log(Facts(SPEC, exit_code=1), "log/a.*.log", "log/a.4.log", tail.encode()))
    assert (found.cause, found.retry) == (cause, "yes")
    assert found.summary.startswith(summary)
    assert found.lines[-2:] == ("LOG (align) utterance 17", f"# {closing}")


def test_a_message_before_a_parallel_job_was_killed_ends_no_run():
    tail = b"mkdir: cache: Permission denied\n# Ended (code 143) at noon\n"
    found = diagnose(with_side_log(Facts(SPEC, exit_code=1), "a.log", "a.log", tail))
    assert (found.summary, found.retry) == ("died of SIGTERM (code 143) (see a.log)", "yes")


def dump(kind="Segmentation fault"):
    return (
        f"Fatal Python error: {kind}\n\nThread 0x7f01 (most recent call first):\n"
        '  File "/job/train.py", line 3 in report\n\nCurrent thread 0x7f02 (most recent call first):\n'
        '  File "/env/site-packages/cv2/a.py", line 9 in resize\n  File "/job/train.py", line 21 in ENOSPC\n'
        '  File "/job/train.py", line 40 in <module>\n\nExtension modules: cv2 (total: 1)\n'
    )


def test_a_crash_has_the_line_of_the_thread_that_crashed():
    found = outcome(STEPS + "\r 40%|##  | 4/10" + dump(), 139)
    assert (found.summary, found.located) == ("died of SIGSEGV in train.py:21", True)
    torn = dump("step 6 loss 0.1\nSegmentation fault")
    assert outcome(STEPS + torn, 139).summary == found.summary
    assert "FAULTHANDLER" not in advice(found)
    assert outcome(STEPS + dump() + "see above", 1).summary == "lost a process to SIGSEGV in train.py:21"


def test_a_crash_in_a_librarys_own_thread_has_its_message_and_the_main_threads_line():
    aborted = dump("Aborted").replace("Current thread", "Thread")
    found = outcome(f"{STEPS}  what():  no such kernel\n{aborted}", 134)
    assert found.summary == "died of SIGABRT in train.py:21: what(): no such kernel"
    gloo = "  what():  [enforce fail at pair.cc:456] op.preamble.length <= op.nbytes. 12 vs 4\n"
    assert outcome(STEPS + gloo + aborted, 134).rule == "collective_mismatch"


def test_a_fault_handlers_dump_changes_no_other_diagnosis():
    assert outcome(STEPS + dump() + MORE_STEPS, 3).rule == "unknown"
    assert outcome(STEPS + dump(), 137).detail["frame"] is None
    assert outcome(STEPS + dump(), 0).warnings == ()
    assert outcome(raised(CUDA_OOM) + dump("Aborted"), 134).rule == "gpu_oom"
    assert outcome(dump("Bus error"), 135).retry == "no"
    assert hung(log=dump() + STEPS).rule == "hang"


@pytest.mark.parametrize(
    "form",
    [
        "[E 10:00:{n:02}] run.py: {line}",
        "2026-01-05 10:00:00,{n:03} | ERROR    | __main__:main:{n} - {line}",
        "[{n:4d}]{line}",
        "ERROR:root:{bare}",
        "[rank0]: E {n} {line}",
    ],
)
def test_a_traceback_is_read_behind_a_loggers_prefix(form):
    chain = "\nDuring handling of the above exception, another exception occurred:\n\n"
    lines = (raised("KeyError: 'a.txt'", 4) + chain + raised("ValueError: no label", 12)).splitlines()
    log = "".join(form.format(n=n, line=line, bare=line.strip()) + "\n" for n, line in enumerate(lines, 7))
    found = outcome(STEPS + log)
    assert found.summary.endswith("in train.py:12: ValueError: no label")
    assert (found.detail["frame"]["source"], found.detail["paths"]) == ("train()", ["a.txt"])
    assert "train.py:12" in outcome(STEPS + log, 0).warnings[0]
    assert outcome(STEPS + log + MORE_STEPS, 0).warnings == ()


def test_more_patience_is_advised_only_short_of_a_deadlock():
    assert "patience" not in advice(hung())
    assert all("patience" in advice(hung(tier=tier)) for tier in ("stalled", "waiting"))


SOURCE = '''\
def outer(first,
          second):
    text = """
at the margin
"""
    def inner(): return 1
    print text

class Model:
    size = 3
outer(1, 2)
'''


@pytest.mark.parametrize(
    ("function", "lines"),
    [("outer", range(1, 8)), ("inner", [6]), ("<module>", [1, 2, 8, 9, 10, 11]), ("gone", [])],
)
def test_a_line_is_quoted_only_inside_the_named_function(function, lines):
    assert [line for line in range(1, 12) if is_inside(SOURCE.splitlines(), function, line)] == list(lines)
