"""Limits hold, or are reported."""

MB = 1 << 20


def test_the_engine_is_given_every_limit(docker_bench):
    resources = {"cpus": 0.5, "memory": "200MB", "shm": "100MB", "pids": 99, "ulimits": {"nofile": 777}}
    command = "ulimit -n; df --output=size -B1M /dev/shm | tail -1 | tr -d ' '"
    assert docker_bench.output(command, resources=resources) == "777\n100\n"
    config, info = docker_bench.container["HostConfig"], docker_bench.contrun.engine.client.info()
    assert config["NanoCpus"] / 1e9 == 0.5 or config["CpuQuota"] / config["CpuPeriod"] == 0.5
    assert (config["Memory"], config["PidsLimit"]) == (200 * MB, 99)
    # An engine that can't limit swap says so by recording -1.
    assert config["MemorySwap"] == (200 * MB if info["SwapLimit"] else -1)


def test_shm_is_far_above_dockers_default(docker_bench):
    assert int(docker_bench.output("df --output=size -B1M /dev/shm | tail -1")) >= 1024


def test_a_job_over_its_memory_is_killed_and_told_so(contrun):
    command = ["python3", "-c", "held = [bytearray(b'x') * (10 << 20) for _ in range(50)]"]
    run = contrun.up(command=command, resources={"memory": "64MB"}, resume="off")
    assert contrun.wait(run, code=137)["attempts"][0]["cause"] == "oom"


def test_a_job_at_its_pids_limit_can_still_be_stopped(docker_bench):
    docker_bench.write(
        "spawn.py",
        """
        import os, signal, time
        try:
            for count in range(200):
                if os.fork() == 0:
                    time.sleep(3000)
        except BlockingIOError:
            signal.signal(signal.SIGTERM, lambda *_: print("saved") or os._exit(0))
            print("refused at", count)
            time.sleep(3000)
        """,
    )
    docker_bench.start("python3 spawn.py", resources={"pids": 30})
    assert 10 < int(docker_bench.wait_for_log("\n").split()[-1]) < 30
    docker_bench.job.signal("TERM")
    docker_bench.end()
    assert "saved" in docker_bench.log


def test_the_host_runtime_sets_ulimits_and_reports_what_it_cannot_enforce(host_contrun):
    resources = {"memory": "1GB", "pids": 50, "shm": "1GB", "ulimits": {"nofile": 777}}
    done = host_contrun("up", host_contrun.spec(command="ulimit -n", resources=resources))
    warnings = " ".join(host_contrun.wait("job")["warnings"])
    assert host_contrun.logs("job") == "777\n"
    for limit in ("pids", "shm"):
        assert limit in done.stderr
        assert limit in warnings
