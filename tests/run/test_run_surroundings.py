"""What a job sees: variables, secrets, folders, its user and the image's own settings."""

import json
import os
import socket

from tests.rig.images import derive
from tests.rig.polling import eventually
from tests.run.jobs import gate, release

SHOW_ENV = ["python3", "-c", "import json, os, sys; print(json.dumps([dict(os.environ), sys.argv[1:]]))"]


def output(contrun, *args, **keys):
    return contrun("up", "-f", *(args or [contrun.spec(**keys)])).stdout.partition("\n")[2]


def test_arguments_and_variables_arrive_as_typed_and_only_the_host_inherits_others(any_contrun):
    words = ["a b", "", "$HOME", "*", "it's", "x=y", "line\nbreak"]
    any_contrun.env["CONDA_DEFAULT_ENV"] = "kaldi"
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


def test_a_secret_reaches_the_job_and_nothing_that_others_can_read(any_contrun):
    contrun = any_contrun
    contrun.env["API_KEY"] = "hunter2-0f9a 'x' $y\nz"
    run = contrun.up(command=f'printf %s "$API_KEY" | base64; {gate()}', secrets=["API_KEY"])
    contrun.wait_for_log(run, "aHVudGVyMi0wZjlhICd4JyAkeQp6\n")
    assert "0f9a" not in contrun("inspect", run).stdout
    assert "0f9a" not in contrun("up", "job.yaml", "--dry-run").stdout
    for container in contrun.job_containers():
        assert "0f9a" not in json.dumps(contrun.engine.client.api.inspect_container(container["Id"]))
    for path in contrun.home.rglob("*"):
        if path.is_file() and b"0f9a" in path.read_bytes():
            assert path.stat().st_mode & 0o077 == 0, path


def test_code_is_frozen_at_submission(any_contrun):
    contrun = any_contrun
    contrun.write("egs/s5/version", "as submitted")
    contrun.write("data/corpus", "large")
    contrun.write(".contrunignore", "data/\n")
    spec = contrun.spec(code=".", workdir="egs/s5", command=f"{gate()}; cat version; echo x >result")
    done = contrun("up", spec)
    assert "data" in done.stderr
    run = done.stdout.strip()
    contrun.write("egs/s5/version", "edited later")
    release(contrun, run)
    contrun.wait(run)
    assert contrun.logs(run) == "as submitted"
    assert (contrun.path(run) / "egs/s5/result").exists()
    assert not (contrun.path(run) / "data").exists()
    assert not (contrun.project / "egs/s5/result").exists()


def test_volumes_under_the_work_folder_are_live_and_outlast_rm(any_contrun):
    contrun = any_contrun
    contrun.write("corpus/text", "words")
    (contrun.project / "my results").mkdir()
    volumes = ["./corpus:/job/data/train:ro", "./my results:/job/exp"]
    assert output(contrun, command="cat data/train/text; echo 0.9 >exp/score", volumes=volumes) == "words"
    contrun("rm", "-y", "job")
    assert (contrun.project / "my results/score").read_text() == "0.9\n"
    assert (contrun.project / "corpus/text").read_text() == "words"


def test_home_lasts_over_attempts_and_a_read_only_volume_cannot_be_written(contrun):
    contrun.write("corpus/text", "words")
    command = 'echo "$CONTRUN_ATTEMPT" >>~/seen; [ "$CONTRUN_ATTEMPT" = 2 ] && cat ~/seen && ! touch /data/x'
    log = output(contrun, command=command, resume={"delay": "100ms"}, volumes=["./corpus:/data:ro"])
    assert log.startswith("1\n2\n") and "Read-only file system" in log


def test_a_container_can_write_to_no_record_of_its_run(contrun):
    run = contrun.up(command=gate(), user="root")
    (container,) = contrun.job_containers()
    writable = [mount["Source"] for mount in container["Mounts"] if mount["RW"]]
    records = [
        *contrun.home.rglob("run.json"),
        *contrun.home.rglob("journal/*"),
        *contrun.home.rglob("private*"),
    ]
    assert len(records) >= 3
    assert str(contrun.path(run)) in writable
    assert [path for path in records if any(map(path.is_relative_to, writable))] == []


def test_an_images_entrypoint_workdir_and_variables_apply_unless_overridden(contrun):
    image = derive(
        contrun.engine.client,
        f"contrun-test/entrypoint:{os.path.basename(contrun.root)}",
        "WORKDIR /tmp",
        "ENV FROM_IMAGE=kept model.size=large",
        """ENTRYPOINT ["sh", "-c", "echo activated; exec \\"$@\\"", "entry"]""",
        home=contrun.home,
    )
    command = "echo $PWD $FROM_IMAGE"
    assert output(contrun, image=image, command=command) == "activated\n/tmp kept\n"
    assert output(contrun, image=image, command=command, entrypoint=[], workdir="/job") == "/job kept\n"
    assert output(contrun, image=image, command=["word"], entrypoint=["echo", "own"]) == "own word\n"
    assert "model.size=large\n" in output(contrun, image=image, command=["env"], entrypoint=[])


def test_a_port_is_published_on_loopback(contrun):
    port = contrun.engine.within_network(lambda: socket.create_server(("127.0.0.1", 0)))
    with port:
        number = port.getsockname()[1]
    contrun.write("board", "loss curves")
    contrun.up(code=".", command="python3 -m http.server 6006", ports=[f"{number}:6006"])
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
