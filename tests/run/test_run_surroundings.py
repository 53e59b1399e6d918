"""What a job sees: variables, secrets, folders, its user and the image's own settings."""

import json
import socket
from contextlib import suppress

from tests.rig.images import BUSYBOX, derive
from tests.rig.polling import eventually
from tests.run.jobs import gate, release
from tests.runtime.bench import Bench

SHOW_ENV = ["python3", "-c", "import json, os, sys; print(json.dumps([dict(os.environ), sys.argv[1:]]))"]


def output(contrun, *args, **keys):
    return contrun("up", "-f", *(args or [contrun.spec(**keys)])).stdout.partition("\n")[2]


def test_arguments_and_variables_arrive_as_typed_and_only_the_host_inherits_others(any_contrun, nvml):
    words = ["a b", "", "$HOME", "*", "it's", "x=y", "line\nbreak"]
    any_contrun.env |= {"CONDA_DEFAULT_ENV": "kaldi", "CUDA_VISIBLE_DEVICES": "0"}
    spec = any_contrun.spec(command=[*SHOW_ENV, *words])
    with spec.open("a") as file:
        file.write(r"""env:
  LR: 1e-4
  VERSION: 1.10
  AUGMENT: no
  SEED: 010
  RANGE: 22:22
  model.lr: 0.1
  with-dash: x
  QUOTED: "it's \"$(exit 1)\" `a` \\n\nsecond line é"
  EMPTY: ""
""")
    seen, argv = json.loads(output(any_contrun, spec, "--set", "env.ADDED=007"))
    expected = {"LR": "1e-4", "VERSION": "1.10", "AUGMENT": "no", "SEED": "010", "RANGE": "22:22"}
    expected |= {"model.lr": "0.1", "with-dash": "x", "EMPTY": "", "ADDED": "007"}
    expected |= {"QUOTED": 'it\'s "$(exit 1)" `a` \\n\nsecond line é', "CONTRUN_ATTEMPT": "1"}
    expected |= {"CONTRUN_RUN": any_contrun.inspect("job")["id"]}
    assert {name: seen.get(name) for name in expected} == expected
    assert argv == words
    if any_contrun.engine:
        assert "CONDA_DEFAULT_ENV" not in seen
        assert seen["CONTRUN_WORK"] == "/job"
    else:
        assert (seen["CONDA_DEFAULT_ENV"], seen["HOME"]) == ("kaldi", any_contrun.env["HOME"])
        assert seen["CONTRUN_WORK"] == str(any_contrun.path("job"))
        assert seen["CUDA_VISIBLE_DEVICES"] == "", "a run without GPUs sees none"


def test_a_job_has_frozen_code_live_volumes_and_its_secret(any_contrun):
    contrun = any_contrun
    contrun.env["API_KEY"] = "hunter2-0f9a 'x' $y\nz"
    contrun.write("src/egs/s5/version", "as submitted\n")
    contrun.write("src/large/corpus", "large")
    contrun.write("src/.contrunignore", "large/\n")
    contrun.write("corpus/text", "words")
    (contrun.project / "my results").mkdir()
    lines = [
        'printf %s "$API_KEY" | base64',
        gate(),
        "cat version ../../data/train/text",
        "echo x >result; echo 0.9 >../../exp/score",
    ]
    volumes = ["./corpus:/job/data/train:ro", "./my results:/job/exp"]
    keys = {"code": "src", "workdir": "egs/s5", "volumes": volumes, "secrets": ["API_KEY"]}
    done = contrun("up", contrun.spec(command="\n".join(lines), **keys))
    assert "large" in done.stderr
    run = done.stdout.strip()
    contrun.wait_for_log(run, "aHVudGVyMi0wZjlhICd4JyAkeQp6\n")
    is_in_nothing_that_others_can_read("hunter2", contrun, run)

    contrun.write("src/egs/s5/version", "edited later")
    release(contrun, run)
    contrun.wait(run)
    assert contrun.logs(run).splitlines()[1:] == ["as submitted", "words"]
    assert (contrun.path(run) / "egs/s5/result").exists()
    assert not (contrun.path(run) / "large").exists()
    assert not (contrun.project / "src/egs/s5/result").exists()

    contrun("rm", "-y", run)
    assert (contrun.project / "my results/score").read_text() == "0.9\n"
    assert (contrun.project / "corpus/text").read_text() == "words"


def is_in_nothing_that_others_can_read(secret, contrun, run):
    assert secret not in contrun("inspect", run).stdout
    assert secret not in contrun("up", "job.yaml", "--dry-run").stdout
    for container in contrun.job_containers():
        assert secret not in json.dumps(contrun.engine.client.api.inspect_container(container["Id"]))
    for path in contrun.home.rglob("*"):
        with suppress(FileNotFoundError):  # the supervisor's files come and go
            if path.is_file() and secret.encode() in path.read_bytes():
                assert path.stat().st_mode & 0o077 == 0, path


def test_home_lasts_over_attempts_and_a_read_only_volume_cannot_be_written(contrun):
    contrun.write("corpus/text", "words")
    command = 'echo "$CONTRUN_ATTEMPT" >>~/seen; [ "$CONTRUN_ATTEMPT" = 2 ] && cat ~/seen && ! touch /data/x'
    log = output(contrun, command=command, resume={"delay": "100ms"}, volumes=["./corpus:/data:ro"])
    assert log.startswith("1\n2\n") and "Read-only file system" in log


def test_an_images_entrypoint_workdir_and_variables_apply_unless_overridden(contrun):
    image = derive(
        contrun.engine.client,
        f"contrun-test/entrypoint:{contrun.root.name}",
        "WORKDIR /tmp",
        "ENV FROM_IMAGE=kept model.size=large",
        """ENTRYPOINT ["sh", "-c", "echo activated; exec \\"$@\\"", "entry"]""",
        home=contrun.home,
    )
    bench = Bench(contrun.root, {"image": image}, contrun.engine.host)
    command = "echo $PWD $FROM_IMAGE"
    assert bench.output(command) == "activated\n/tmp kept\n"
    assert bench.output(command, entrypoint=[], workdir="/job") == "/job kept\n"
    assert bench.output(["word"], entrypoint=["echo", "own"]) == "own word\n"
    assert "model.size=large\n" in bench.output(["env"], entrypoint=[])


def test_any_uid_has_a_name_and_a_home_and_the_host_name_resolves_without_a_network(docker_bench):
    docker_bench.write(
        "who.py",
        """
        import getpass, grp, os, pwd, socket
        user = pwd.getpwuid(os.getuid())
        open(f"{user.pw_dir}/cache", "w")
        print(user.pw_name, getpass.getuser(), grp.getgrgid(os.getgid()).gr_gid)
        print(socket.gethostbyname(socket.gethostname()))
        """,
    )
    log = docker_bench.output("python3 who.py", user="4321:4321", network="none")
    assert log == "user4321 user4321 4321\n127.0.0.1\n"


def test_a_port_is_published_on_loopback(contrun, docker_bench):
    port = contrun.engine.within_network(lambda: socket.create_server(("127.0.0.1", 0)))
    with port:
        number = port.getsockname()[1]
    contrun.write("board", "loss curves")
    docker_bench.start("httpd -f -p 6006", image=BUSYBOX, ports=[f"{number}:6006"])
    (container,) = contrun.job_containers()
    assert [(one["IP"], one["PublicPort"]) for one in container["Ports"]] == [("127.0.0.1", number)]

    def served():
        with contrun.engine.within_network(socket.socket) as connection:
            try:
                connection.connect(("127.0.0.1", number))
                connection.sendall(b"GET /board HTTP/1.0\r\n\r\n")
                return connection.makefile("rb").read().endswith(b"loss curves")
            except ConnectionError:
                return False

    eventually(served)
