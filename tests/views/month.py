"""Writes the folder of a run that took a month, through contrun's own recorder and journal format."""

import json
import math
import random

from contrun.base.machine import host_name
from contrun.base.records import to_data
from contrun.spec.model import Checkpoint, Gpus, Spec
from contrun.store.create import create_runs, new_id, new_submission
from contrun.store.durable import write_json
from contrun.store.outcome import Decision, Outcome
from contrun.store.run import Private, Record
from contrun.watch.metrics import recorder
from contrun.watch.metrics.recorder import GpuSample, Sample
from contrun.watch.observed import FILE, Observed

DAY, GB = 86400, 1 << 30
FRAME = {
    "function": "next_batch",
    "file": "/job/data.py",
    "line": 88,
    "own": True,
    "source": "batch = self.queue.get()",
}
FAULTS = (
    (0.22, "hang", "hung at step {} in data.py:88, waiting on a lock or queue with no timeout", 0.004),
    (0.27, "recycled", "was restarted at step {}, ahead of running out of memory", 0),
    (0.18, "host_restart", "was cut off at step {}, as the machine restarted", 0),
    (0.33, "completed", "completed step {}", 0),
)


def store(home, name, params=({},), created=0.0, host=None, **keys):
    """Finished or queued runs that no dispatcher knows of, one for each set of `params`."""
    submission = new_submission(home).name
    records = [
        Record(
            id=new_id(),
            name=name,
            submission=submission,
            created=created,
            host=host or host_name(),
            user="someone",
            index=index,
            spec=to_data(Spec(name, "python train.py", runtime="host", params=one, env=one, **keys)),
        )
        for index, one in enumerate(params)
    ]
    return create_runs(home, records, Private(), active=False)


def live_through(run, end, days=30.0, cards=4, faults=FAULTS, floor=0.08, share_of_cap=1.0):
    """Write its journal and samples, which take about that share of the size that the recorder allows."""
    chance, events, samples = random.Random(floor), [], []
    uuids = [f"GPU-{index:08x}-0000" for index in range(cards)]
    now, step, saved, saves = end - days * DAY, 0, (0, None), 0
    pace, total = 1.5, int(days * DAY * 1.5)
    every, spacing = days * 30, days * DAY * (190 + 95 * cards) / recorder.LARGEST / share_of_cap

    def note(kind, /, **fields):
        events.append({"event": kind, "at": now, **to_data(fields)})

    for number, (share, cause, summary, stall) in enumerate(faults, 1):
        started, step = now, saved[0]
        note("attempt", number=number, host=run.record.host, boot="b", gpus=uuids, resumed_from=saved[1])
        note("started", number=number, started=now, root=None)
        seen, last_save = Observed(first_step=step + 1), now
        while now < started + (share + stall) * days * DAY:
            now += spacing
            working = now < started + share * days * DAY
            if working:
                step, seen.last_progress = step + int(spacing * pace) + 1, now
                seen.step, seen.loss = (
                    step,
                    (floor + 2.4 / (1 + 60 * step / total) ** 0.9) * chance.lognormvariate(0, 0.04),
                )
            if working and now - last_save >= every:
                saves, last_save, saved = saves + 1, last_save + every, (step, f"c{saves + 1}")
                note(
                    "checkpoint", id=saved[1], kind="volume", created=now, attempt=number, step=step, size=GB
                )
                note("checkpoint_removed", id=f"c{saves - 3}")
            gpus = [
                _card(uuid, index, working, (now - end) / DAY, chance) for index, uuid in enumerate(uuids)
            ]
            memory = int((9 + 60 * (now - started) / DAY / days + chance.random() / 3) * GB)
            figures = (
                round(working * chance.gauss(5.5, 0.25), 3),
                memory,
                2 * GB,
                working * chance.randrange(38 << 20, 46 << 20),
            )
            samples.append(
                Sample(round(now, 2), number, *figures, step=step, loss=round(seen.loss, 5), gpus=tuple(gpus))
            )
        outcome = Outcome(cause, summary.format(step), detail={"frame": FRAME} if cause == "hang" else {})
        note("ended", number=number, ended=now, seconds=now - started, exit_code=0, outcome=outcome)
        decision = Decision("finish" if number == len(faults) else "retry", "it had made progress")
        note("decided", number=number, decision=decision)
        run.attempt_folder(number).mkdir(parents=True)
        write_json(run.attempt_folder(number) / FILE, to_data(seen), sync=False)
        (run.attempt_folder(number) / "output.log").write_text(f"step {step} loss {seen.loss:.4f}\n")
        now += days * DAY * 0.015 if cause == "host_restart" else 2
    note(
        "state", state="succeeded" if cause == "completed" else "failed", reason=outcome.summary, cause=cause
    )
    run.journal_folder.mkdir(exist_ok=True)
    (run.journal_folder / "000001.jsonl").write_text("".join(json.dumps(one) + "\n" for one in events))
    recorder.append(run, samples)
    live = {"step": step, "total": step, "loss": seen.loss, "cards": list(map(str, range(cards)))}
    write_json(run.path / "live.json", live)


def _card(uuid, index, working, day, chance):
    use = min(round(chance.gauss(93 - index, 1.5)), 100) if working else 0
    heat = 68 + 3 * index + 2.5 * math.sin(day * 2 * math.pi) + chance.gauss(0, 0.3) if working else 38
    return GpuSample(
        uuid, use, int((9.2 + index / 5) * GB), round(heat), round(30 + 2.2 * use + chance.gauss(0, 3), 1)
    )


def month(home, end, cards=4, name="dereverb", host=None):
    keys = {"gpus": Gpus(cards), "checkpoint": Checkpoint(paths=("exp",))}
    (run,) = store(home, name, created=end - 30 * DAY, host=host, **keys)
    live_through(run, end, cards=cards)
    return run
