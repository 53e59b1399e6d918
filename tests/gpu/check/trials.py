"""Each trial returns what it saw, or raises Failed. Its docstring is the claim that it tries."""

import re
import shutil
import subprocess
import time

from tests.gpu.check.bench import Bench, Skipped, expect

MB = 1 << 20
_SILENT_PATIENCES = 12  # longer than a job that only waits is given
_SPIN_PATIENCES = 30


def probe(bench: Bench):
    """the card reads as nvidia-smi shows it"""
    card = bench.card
    bench.record("free")
    if not shutil.which("nvidia-smi"):
        raise Skipped("there is no nvidia-smi to compare with")
    query = ["--query-gpu=index,name,memory.total,memory.used", "--format=csv,noheader,nounits"]
    shown = subprocess.run(["nvidia-smi", "-i", card["uuid"], *query], capture_output=True, text=True).stdout
    index, name, *sizes = shown.strip().split(", ")
    expect((index, name) == (str(card["index"]), card["name"]), f"nvidia-smi shows {shown}")
    for key, size in zip(("memory_total", "memory_used"), sizes, strict=True):
        ours = (card[key] or 0) // MB
        expect(not size.isdigit() or abs(ours - int(size)) < 128, f"{key} is {ours}MB, not {size}MB")
    missing = [key for key, value in card.items() if value is None and not re.match("mig|fault|quar", key)]
    return "not reported: " + ", ".join(missing) if missing else "every metric is reported"


def _queued_behind(bench, run, holder):
    def named():
        record = bench.inspect(run)
        expect(record["state"] == "queued", f"a run was given the card that {holder} holds")
        return holder in record["reason"]

    bench.until(named, f"the queue to name {holder}", 60)


def lease(bench: Bench):
    """a job gets its card alone, and the next run waits for it"""
    first = bench.up(bench.job("hold"))
    seen = bench.ready(first)
    expect(seen.startswith("ready on 1 card"), f"the job is {seen}")
    expect(bench.card["uuid"][4:] in seen or bench.card["name"] in seen, f"the job is {seen}")
    bench.until(lambda: any(one["memory"] for one in bench.holders()), "NVML to list the job", 20)
    holders = bench.holders()
    expect([one["run"] for one in holders] == [first], f"its own process is taken for another's: {holders}")
    bench.record("holding")
    second = bench.up(["true"])
    _queued_behind(bench, second, f"run {first}")
    bench.contrun("stop", first)
    expect(bench.wait(second)["state"] == "succeeded", "the next run failed")
    return f"{holders[0]['memory'] // MB}MB counted as the run's"


def stranger(bench: Bench):
    """a process outside contrun keeps runs off its card"""
    if bench.keys.get("runtime") != "host":
        raise Skipped("it is tried on the host")
    # The lease keeps colleagues' runs away while the process starts.
    guard = bench.up(["sleep", "600"])
    bench.until(lambda: bench.inspect(guard)["state"] == "running", "the card")
    with bench.stranger() as process:
        run = bench.up(["true"])
        bench.contrun("stop", guard)
        time.sleep(bench.patience)
        _queued_behind(bench, run, f"process {process.pid}")
    expect(bench.wait(run)["state"] == "succeeded", "the run failed once the card was free")
    return "the run started once it had gone"


def share(bench: Bench):
    """two runs share the card, and one that doesn't fit waits"""
    total = bench.card["memory_total"]
    if bench.card["compute_mode"] == "exclusive" or not total:
        raise Skipped("this card can't be shared")
    third = {"share": True, "memory": f"{total // 3 // MB}MB"}
    pair = [bench.up(bench.job("hold"), gpus=third) for _ in range(2)]
    for run in pair:
        bench.ready(run)
    bench.record("shared")
    large = bench.up(["true"], gpus={"share": True, "memory": f"{total // 2 // MB}MB"})
    _queued_behind(bench, large, "is shared by")
    return f"each declared {third['memory']}"


def _left_alone(bench, mode):
    seconds = _SILENT_PATIENCES * bench.patience
    run = bench.watched(bench.job(mode, seconds))
    bench.ready(run)
    record = bench.wait(run, record_as=mode)
    expect(record["state"] == "succeeded", record["reason"])
    return f"silent for {seconds:.0f}s"


def busy(bench: Bench):
    """a silent job that keeps the card working is left alone"""
    return _left_alone(bench, "busy")


def small(bench: Bench):
    """so is one whose work fits in the card's cache"""
    return _left_alone(bench, "small")


def _ended_as_hang(bench, mode, *arguments):
    run = bench.watched(bench.job(mode, *arguments))
    bench.ready(run)
    began = time.monotonic()
    record = bench.wait(run, record_as=mode)
    expect(record["cause"] == "hang", f"it {record['state']}: {record['reason']}")
    seconds = time.monotonic() - began
    bench.keep(f"{mode}.stacks.json", bench.contrun("stacks", run, "--json").stdout)
    bench.until(lambda: not bench.holders(), "the card to come free", 60)
    return f"after {seconds:.0f}s: {record['reason']}"


def deadlock(bench: Bench):
    """a deadlocked job that holds GPU memory is ended, and the card is freed"""
    return _ended_as_hang(bench, "deadlock")


def spin(bench: Bench):
    """so is one whose kernel spins without memory traffic, as in an NCCL hang"""
    return _ended_as_hang(bench, "spin", _SPIN_PATIENCES * bench.patience)


def oom(bench: Bench):
    """running out of GPU memory is named as the cause"""
    run = bench.up(bench.job("oom"))
    record = bench.wait(run)
    bench.keep("oom.log", bench.log(run))
    expect(record["cause"] == "gpu_oom", f"the cause is {record['cause']}: {record['reason']}")
    return record["reason"][:100]


def resume(bench: Bench):
    """training that is killed and resumed ends with the same weights"""
    keys = {"resume": "on", "checkpoint": {"paths": ["saves"]}}
    straight, killed = (bench.up(bench.job("train"), env=env, **keys) for env in ({}, {"KILL_AT": "120"}))
    for run, attempts in ((straight, 1), (killed, 2)):
        record = bench.wait(run)
        expect(record["state"] == "succeeded", record["reason"])
        expect(len(record["attempts"]) == attempts, f"it took {len(record['attempts'])} attempts")
    expect("resumed at 100" in bench.log(killed), "the second attempt didn't start from the last save")
    wanted, got = (re.search(r"weights (\w+)", bench.log(run))[1] for run in (straight, killed))
    expect(wanted == got, "the weights differ")
    return f"both have the SHA-256 {got[:12]}"


TRIALS = {
    one.__name__: one for one in (probe, lease, stranger, share, busy, small, deadlock, spin, oom, resume)
}
