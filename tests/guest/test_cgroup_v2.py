import statistics

from contrun.store.home import Home
from contrun.watch.metrics.recorder import read_samples
from tests.doctor.test_doctor import examine
from tests.rig.polling import eventually
from tests.watch.test_real_hangs import check

MB = 1 << 20
GREEDY = """
    import os
    held = bytearray(b"x") * (80 << 20)
    with open("/dev/shm/batch", "wb") as file:
        file.write(bytes(20 << 20))
    while True:
        sum(range(1000000))
        with open("out", "wb") as file:
            file.write(bytes(1 << 16))
            os.fsync(file.fileno())
    """


def test_doctor_finds_the_limits_enforced(make_contrun, engine, users):
    assert engine.client.info()["CgroupVersion"] == "2"
    found = examine(make_contrun(engine, user=users[0]))
    assert found["limits"].startswith("ok") and found["trial"].startswith("ok"), found
    assert "cgroup v2" not in str(found)


def test_an_ordinary_users_samples_show_the_jobs_use_and_its_cpu_limit(make_contrun, engine, users):
    contrun = make_contrun(engine, user=users[0])
    contrun.write("train.py", GREEDY)
    run = contrun.up(command="python3 train.py", code=".", resources={"cpus": 0.2, "memory": "300MB"})

    def at_work():
        samples = [one for one in read_samples(Home(contrun.home).run(run)) if one.shm and one.written]
        return len(samples) >= 3 and samples

    samples = eventually(at_work, "three samples of the job at work")
    assert 0 < statistics.median(one.cpu for one in samples) < 0.3
    assert 100 * MB <= samples[-1].memory < 150 * MB
    assert samples[-1].shm == 20 * MB


def test_a_paused_container_is_not_a_hung_one(contrun):
    check(contrun, "paused")
