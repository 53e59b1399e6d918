"""The recorder, trends, warnings and kernel formats that this machine may not produce itself."""

import math
import time
from dataclasses import replace

import pytest

from contrun.base.machine import default_shm
from contrun.store.home import Home
from contrun.watch.evidence import Disk, GpuOwner, GpuState, Usage, Wait
from contrun.watch.kernel.cgroup import Cgroup
from contrun.watch.kernel.waits import decode
from contrun.watch.metrics import recorder
from contrun.watch.metrics.gpus import GpuHistory
from contrun.watch.metrics.growth import Growth
from contrun.watch.metrics.meter import Use, shm_size
from contrun.watch.metrics.recorder import GpuSample, Sample
from contrun.watch.metrics.resources import Resources
from contrun.watch.observed import Observed
from contrun.watch.stacks.collect import xid_lines

GB = 1 << 30


@pytest.fixture
def run(tmp_path):
    run = Home(tmp_path).run("abc")
    run.path.mkdir(parents=True)
    return run


@pytest.mark.parametrize("damage", [b'{"time":9.5,"attempt":1,"cp', b"\0" * 4096, b'{"time":9\0\0\0'])
def test_samples_are_read_and_written_past_a_torn_tail(run, damage):
    first = Sample(1.0, 1, cpu=0.0, step=0, gpus=(GpuSample("GPU-a", 0, 5, 80, 200.5, ("thermal",)),))
    recorder.append(run, [first])
    with open(run.path / "samples.jsonl", "ab") as file:
        file.write(damage)
    assert recorder.read_samples(run) == recorder.read_samples(run, last=1) == [first]
    recorder.append(run, [Sample(2.0, 2, nan=True)])
    assert recorder.read_samples(run) == [first, Sample(2.0, 2, nan=True)]


@pytest.mark.slow
@pytest.mark.parametrize("every", [240, pytest.param(60, marks=pytest.mark.wide)])
def test_a_month_of_samples_stays_bounded_and_keeps_its_span(run, every):
    month, largest = 30 * 86400, 100_000
    for start in range(0, month, 100 * every):
        times = range(start, start + 100 * every, every)
        recorder.append(run, [Sample(float(when), 1, cpu=1.5) for when in times], largest)
        assert (run.path / "samples.jsonl").stat().st_size < 1.1 * largest
    times = [sample.time for sample in recorder.read_samples(run)]
    assert times == sorted(times)
    assert times[0] == 0
    assert times[-300:] == list(range(month - 300 * every, month, every))
    assert all(sum(day * 86400 <= when < (day + 1) * 86400 for when in times) >= 10 for day in range(30))


def trends(level, seconds, limit=16 * GB, every=1):
    growth, found = Growth(), []
    for now in range(0, seconds, every):
        growth.add(now, level(now))
        found.append(growth.trend(limit))
    return found


def test_a_leak_gives_its_rate_and_the_time_left():
    rate, left = trends(lambda now: 2 * GB + now * 1e6 + now % 7 * 5e7, 3600)[-1]
    assert rate == pytest.approx(1e6, rel=0.2)
    assert left == pytest.approx((14 * GB - 3600e6) / 1e6, rel=0.2)


def test_a_leak_of_one_step_each_epoch_is_seen():
    assert trends(lambda now: 2 * GB + now // 1800 * GB // 2, 6 * 3600, every=2)[-1]


@pytest.mark.parametrize(
    "level",
    [
        lambda now: 8 * GB,
        lambda now: min(now * GB / 10, 8 * GB),
        lambda now: 8 * GB + math.sin(now) * GB,
        lambda now: 4 * GB + now % 60 * 5e7,
        lambda now: 8 * GB - math.exp(-now / 30) * 4 * GB,
    ],
    ids=["flat", "loads", "wobbles", "sawtooth", "levels off"],
)
def test_ordinary_use_is_no_leak(level):
    assert not any(trends(level, 3600)[400:])


def test_memory_and_disk_warnings_give_the_time_left():
    resources = Resources(Observed(), limited=True)
    for now in range(600):
        resources.measured(Use(memory=Usage(GB + now * (4 << 20), 8 * GB)), now, now)
        resources.disks_read([Disk("/data", 100 * GB - now * (50 << 20), 1000 * GB)], now)
    assert resources.warnings() == {
        "memory": "memory is growing by about 200MB a minute, and will reach its 8GB limit in about 20m",
        "disk": "the disk that holds /data is running out: 70GB left, full in about 20m",
    }


CARD = GpuState("GPU-a", 0, use=95, owners=(GpuOwner(7, ours=True),))


@pytest.mark.parametrize(
    ("card", "cpu", "key", "words"),
    [
        (replace(CARD, use=0, owners=()), 1, "gpu-unused", "fallen back to the CPU"),
        (replace(CARD, use=0), 1, "gpu-unused", "has memory there"),
        (replace(CARD, use=12), 1, "gpu-starved", "CPU is saturated"),
        (replace(CARD, throttled=("thermal", "power")), 1, "gpu-throttled", "too hot"),
        (replace(CARD, throttled=("power",)), 1, None, None),
        (CARD, 1, None, None),
        (replace(CARD, use=12), 0.3, None, None),
        (replace(CARD, use=None), 1, None, None),
    ],
)
def test_gpu_warnings_wait_for_a_whole_window(card, cpu, key, words):
    history = GpuHistory(240)
    for now in range(300):
        history.add(now, [card], cpu)
        assert now >= 240 or not history.warnings()
    assert list(history.warnings()) == ([key] if key else [])
    assert key is None or words in history.warnings()[key]


@pytest.mark.parametrize(
    ("machine", "call", "channel", "expected"),
    [
        ("aarch64", "98 0x1 0x189 0x0 0x0 0x0 0xff", None, Wait("lock", "futex", False)),
        ("aarch64", "98 0x1 0x189 0x0 0x7ffc 0x0 0xff", None, Wait("lock", "futex", True)),
        ("aarch64", "22 0x3 0x1 0x1 0xffffffffffffffff 0x0 0x8", None, Wait("poll", "epoll_pwait", False)),
        ("aarch64", "63 0x3 0x1 0x1 0x0 0x0 0x0", None, Wait("pipe", "read", False, "pipe:[5]")),
        ("x86_64", "219 0x1 0x189 0x0 0x0 0x0 0x0", "futex_wait", Wait("lock", "restart_syscall", True)),
        ("ppc64le", "221 0x1 0x189 0x0 0x0 0x0 0x0", "futex_wait_queue_me", Wait("lock")),
    ],
)
def test_waits_on_other_machines(machine, call, channel, expected):
    assert decode("S", f"{call} 0x7ffc 0x7fe5", channel, {3: "pipe:[5]"}, machine) == expected


def test_a_wait_on_a_stalled_mount_names_the_file():
    wait = decode("D", "0 0x3 0x1 0x1 0x0 0x0 0x0 0x1 0x2", "rpc_wait", {3: "/nfs/data.mdb"}, "x86_64")
    assert wait == Wait("disk", "read", None, "/nfs/data.mdb")


def test_cgroup_version_2(tmp_path):
    group = tmp_path / "system.slice/docker-1.scope"
    group.mkdir(parents=True)
    for name, text in {
        "cpu.stat": "usage_usec 2500000\nuser_usec 2000000\n",
        "memory.stat": "anon 1000\nfile 9000\nshmem 200\nanon_thp 5\nshmem_thp 0\n",
        "memory.max": "max\n",
        "memory.events": "low 0\noom 3\noom_kill 2\noom_group_kill 0\n",
        "io.stat": "8:0 rbytes=10 wbytes=20 rios=1\n8:16 rbytes=1 wbytes=2 rios=1\n",
        "cgroup.events": "populated 1\nfrozen 1\n",
    }.items():
        (group / name).write_text(text)
    mounts = f"35 24 0:30 / {tmp_path} rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
    cgroup = Cgroup.parse("0::/system.slice/docker-1.scope\n", mounts)
    assert (cgroup.cpu(), cgroup.memory(), cgroup.memory_limit()) == (2.5, (1200, 200), None)
    assert (cgroup.oom_kills(), cgroup.disk(), cgroup.frozen()) == (2, (11, 22), True)


def test_the_size_of_shared_memory_is_known_where_the_kernel_leaves_it_out():
    sized, plain = "shm /dev/shm tmpfs rw,nosuid,size=65536k 0 0\n", "shm /dev/shm tmpfs rw,inode64 0 0\n"
    assert shm_size(plain + sized) == 64 << 20
    assert shm_size(sized + plain) == default_shm()
    assert shm_size("proc /proc proc rw 0 0\n") is None


def test_only_xids_since_the_attempt_began_are_kept(tmp_path):
    now = int(time.monotonic() * 1e6)
    (tmp_path / "kmsg").write_text(
        f"4,1,{now - 9_000_000},-;NVRM: Xid (PCI:0000:01:00): 13, old\n"
        f"6,2,{now},-;eth0: link up\n"
        f"4,3,{now},-;NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\n"
    )
    found = xid_lines(time.time() - 5, str(tmp_path / "kmsg"))
    assert found == ("NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.",)
