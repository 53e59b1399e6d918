"""Notifications: real runs and a webhook on loopback, then what is told, and how often, in memory."""

import io
import json
import os
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from contrun.base import processes
from contrun.errors import UsageError
from contrun.notify import announce
from contrun.store import events
from contrun.store.durable import write_json
from contrun.store.home import Home
from contrun.store.outcome import Decision, Outcome
from contrun.store.writer import Writer
from tests.rig.polling import eventually
from tests.views.month import store
from tests.views.webhook import TOKEN
from tests.watch.watched import ASLEEP, UNTIMED, Watched, printing

HANGS_ONCE = """
import os, threading
print("step 1 loss 0.5", flush=True)
lock = threading.Lock()
lock.acquire()
if os.environ["CONTRUN_ATTEMPT"] == "1":
    lock.acquire()  # key=hunter2-hunter2
"""


def configure(home, text):
    file = home / ".config" / "contrun" / "config.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def senders(contrun):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if "contrun.views.sender" in process.cmdline() and process.environ().get("CONTRUN_HOME") == str(
                contrun.home
            ):
                found.append(process)
    return found


def test_a_hang_arrives_with_its_line_holds_up_nothing_and_leaks_no_secret(host_contrun, webhook):
    contrun = host_contrun
    webhook.answering.clear()
    contrun.write("train.py", HANGS_ONCE)
    contrun.env |= {"HOOK": f"{webhook.url}?rto=600", "WANDB": "hunter2-hunter2"}
    keys = {"watchdog": {"patience": "1s"}, "resume": "on", "secrets": ["WANDB"], "notify": ["${HOOK}"]}
    run = contrun.up(command="python3 train.py", code=".", **keys)
    assert len(contrun.wait(run)["attempts"]) == 2
    hang, success = webhook.gets("is resuming"), webhook.gets("succeeded")
    assert run in hang["title"] and "train.py:6" in hang["message"] and "lock.acquire()" in hang["message"]
    assert "hunter2" not in hang["message"] and (hang["type"], success["type"]) == ("warning", "success")
    waiting = senders(contrun)
    assert len(waiting) == 2 and all(TOKEN not in " ".join(one.cmdline()) for one in waiting)
    webhook.answering.set()
    eventually(lambda: not senders(contrun))
    assert len(webhook.messages) == 2
    holding = [
        path.name
        for path in contrun.home.rglob("*")
        if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]
    assert holding == ["private.json"]


def test_a_refusal_that_up_has_shown_is_not_sent(contrun, webhook):
    refused = contrun("up", contrun.spec(command="true", setup="false", notify=[webhook.url]), code=1)
    assert "setup" in refused.stderr
    eventually(lambda: not senders(contrun) and not contrun.processes())
    assert webhook.messages == []


def test_a_quarantine_is_told_and_the_spec_with_the_url_is_not_frozen(make_contrun, nvml, webhook):
    contrun = make_contrun()
    contrun.write("train.py", "")
    command = 'ls; test "$CONTRUN_ATTEMPT" = 2 || sleep 600'
    configure(contrun.root / "user", "notify_on: [quarantine]\n")
    run = contrun.up(command=command, code=".", gpus=1, resume="on", notify=[webhook.url])
    assert contrun.wait_for_log(run, "train.py") == "train.py\n"
    nvml.lose(contrun.inspect(run)["gpus"][0])
    contrun.wait(run)
    assert "quarantined" in webhook.gets("is resuming")["message"]
    eventually(lambda: not contrun.processes() and not senders(contrun))
    assert len(webhook.messages) == 1  # the success was not asked for


def test_up_refuses_a_bad_url_without_showing_it_and_notify_tries_a_good_one(host_contrun, webhook):
    refusal = host_contrun(
        "up", host_contrun.spec(command="true", notify=[f"nosuch://{TOKEN}"]), code=2
    ).stderr
    assert "notify URL 1 of the spec (nosuch://...)" in refusal and TOKEN not in refusal
    assert host_contrun.json("ps", "-a", "--json") == []
    assert "config.yaml" in host_contrun("notify", code=1).stderr
    spec = host_contrun.spec(command="true", notify=[webhook.url])
    webhook.refusals = 1
    assert "refused" in host_contrun("notify", spec, code=1).stderr
    assert TOKEN not in host_contrun("notify", spec).stderr and len(webhook.messages) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"notify:\n  - [json://{TOKEN}\n", "config.yaml:3 is not valid YAML"),
        (f"json://{TOKEN}", "must hold keys"),
        ("notfy: [x]", "unknown key 'notfy'"),
        (f"json://{TOKEN}: x", "unknown key"),
        (f"notify: {{url: {TOKEN}}}", "must be a list"),
        ("notify_on: [crash]", "choose from success, failure"),
        (f"notify: [{TOKEN}]", "URL 1 of"),
        ("\udcff", "not valid YAML"),
    ],
)
def test_a_bad_config_file_is_refused_without_being_quoted(tmp_path, monkeypatch, text, words):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "contrun").mkdir()
    (tmp_path / "contrun" / "config.yaml").write_bytes(os.fsencode(text))
    with pytest.raises(UsageError) as raised:
        announce.check(())
    assert words in str(raised.value) and TOKEN not in str(raised.value)


@pytest.fixture
def letters(monkeypatch):
    """What would be handed to a sender, in the order of sending."""
    found = []

    class Pipe(io.BytesIO):
        def write(self, data):
            found.append(json.loads(data))

    monkeypatch.setattr(processes, "detach", lambda *_, **__: SimpleNamespace(stdin=Pipe(), poll=lambda: 0))
    return found


def tell(run, urls=("json://127.0.0.1",)):
    """Its user's home, with any config file, is the state folder."""
    private = {"notify": urls, "environment": {"HOME": str(run.home.path)}}
    write_json(run.path / "private.json", private, sync=False)


@pytest.fixture
def runs_that_tell(tmp_path):
    def make(params=({},)):
        runs = store(Home(tmp_path), "job", params, time.time())
        runs[0].home.activate(run.id for run in runs)
        for run in runs:
            tell(run)
        return runs

    return make


def test_a_hang_that_is_left_running_is_told_once_across_supervisors(simulate, monkeypatch, letters):
    simulation = simulate("echo step 1; sleep 600", watchdog={"patience": "1s", "action": "notify"})
    tell(simulation.run)
    job = Watched(simulation, monkeypatch, UNTIMED)
    simulation.at(5, job.kill_supervisor)
    assert job.supervise() is None
    (letter,) = letters
    assert "looks hung" in letter["title"] and "train.py:3" in letter["body"]
    seen = len(simulation.state.entries)
    job.record_at(5)
    assert any(one.get("key") == "hang" and one["text"] for one in simulation.state.entries[seen:])
    assert letters == [letter]


def test_a_job_that_prints_while_its_step_stands_is_told_of(simulate, monkeypatch, letters):
    command = f"{printing('step {}/1000', range(1, 9), 0.2)}; {printing('up {}', range(100), 0.3)}"
    simulation = simulate(command, watchdog={"patience": "1s"})
    tell(simulation.run)
    Watched(simulation, monkeypatch, ASLEEP).record_at(10)
    (letter,) = letters
    assert "looks hung" in letter["title"] and "keeps printing" in letter["body"]
    assert "train.py:3" in letter["body"]


def test_a_crash_loop_makes_a_few_messages_and_its_end_one_more(runs_that_tell, letters):
    (run,) = runs_that_tell()
    hours = {time.time() // 3600}
    for number in range(1, 41):
        with Writer(run) as writer:  # a new supervisor each time, which announces before and after
            announce.announce(writer)
            writer.record(events.Attempted(number, "here", "b"))
            outcome = Outcome("error", "raised KeyError")
            writer.record(events.Ended(number, ended=1.0, seconds=1, exit_code=1, outcome=outcome))
            writer.record(events.Decided(number, Decision("retry", "it had made progress")))
            announce.announce(writer)
    hours.add(time.time() // 3600)
    with Writer(run) as writer:
        writer.enter("failed", "raised KeyError")
        announce.announce(writer)
        announce.announce(writer)
    resumes = [one["body"] for one in letters if "is resuming" in one["title"]]
    assert 3 <= len(resumes) <= 2 + len(hours) and len(letters) == len(resumes) + 1
    assert any("once an hour" in text for text in resumes)


def test_a_sweep_tells_its_first_failures_and_one_summary(runs_that_tell, letters):
    runs = runs_that_tell([{"SEED": str(seed)} for seed in range(60)])
    hours = {time.time() // 3600}
    for seed, run in enumerate(runs):
        with Writer(run) as writer:
            writer.record(events.Attempted(1, "here", "b"))
            write_json(run.path / "live.json", {"loss": abs(seed - 20) + 0.25}, sync=False)
            writer.enter(
                "failed" if seed % 2 else "succeeded", "ran out of memory" if seed % 2 else "completed"
            )
            announce.announce(writer)
    hours.add(time.time() // 3600)
    with Writer(runs[0]) as writer:
        announce.announce(writer)
    assert letters[-1]["title"] == "The sweep job finished: 30 succeeded, 30 failed"
    summary = letters[-1]["body"]
    assert "0.25 with SEED=20" in summary and summary.count("ran out of memory") == 1
    assert 4 <= len(letters) <= 3 + len(hours)


@pytest.mark.slow
def test_a_message_goes_to_the_config_files_url_and_is_sent_again_if_refused(runs_that_tell, webhook):
    (run,) = runs_that_tell()
    tell(run, urls=())
    configure(run.home.path, f"notify: {webhook.url}\n")
    webhook.refusals = 1
    with Writer(run) as writer:
        writer.enter("succeeded", "completed")
        announce.announce(writer)
    announce.wait_for_senders(120)
    assert len(webhook.messages) == 1
    assert "success: sent to json://...\n" in (writer.run.home.host_folder / "notify.log").read_text()
