"""What a job writes inside its container outlives it."""

import os
from pathlib import Path

import pytest

from contrun.checkpoint.container import container_files
from contrun.runtime.docker.container import Written
from tests.checkpoint.saves import read
from tests.rig.images import BUSYBOX

PLACES = (
    *("/usr/local/kaldi/egs/s5/final.mdl", "/usr/app/out/m", "/var/lib/mlflow/0/m.pkl", "/root/.keras/m.h5"),
    *("/tmp/tmpk3j2h1ab/m", "/etc/m", "/bin/m", "/x/__pycache__/m.pyc", "/home/m", "/mnt/beside the volume"),
)


def copies(contrun, run):
    places = contrun.json("why", run, "--json")["files"]
    return [Path(one["where"]) for one in places if "inside its container" in one["what"]]


def test_every_place_outlives_a_retry_the_container_and_a_plain_gc(make_contrun, engine, users):
    contrun = make_contrun(engine, user=users[0])
    data = contrun.write("data/large", "not the job's").parent
    contrun.write("places", "\n".join(PLACES) + "\n")
    command = """umask 077
    while read -r path; do mkdir -p "${path%/*}"; echo $CONTRUN_ATTEMPT > "$path"; done < places
    ln /usr/app/out/m /usr/app/again; ln -s /etc/hostname /usr/app/link; truncate -s 20M /usr/app/out/m.sparse
    echo $CONTRUN_ATTEMPT | tee -a train.log ~/.netrc; [ $CONTRUN_ATTEMPT = 2 ]"""
    keys = {"image": BUSYBOX, "user": "root", "volumes": [f"{data}:/mnt/data"], "resume": {"delay": "0s"}}
    run = contrun.up(command=command, code=".", **keys)
    first, last = contrun.wait(run)["warnings"]
    assert "Attempt 2 starts without these files" in first and "docker cp" in last
    assert "its HOME, /home/contrun" in contrun("why", run).stdout

    contrun("gc", "-y")
    (container,) = contrun.job_containers()
    contrun.engine.client.api.remove_container(container["Id"])
    for number, folder in enumerate(copies(contrun, run), 1):
        assert (folder / "usr/app/out/m.sparse").stat().st_blocks < 100
        (folder / "usr/app/out/m.sparse").unlink()
        assert read(folder) == {path[1:]: b"%d\n" % number for path in (*PLACES, "/usr/app/again")}
        assert os.readlink(folder / "usr/app/link") == "/etc/hostname"

    asked = contrun("gc", "--container-files", input="n\n", code=1).stdout
    assert asked.count("wrote inside its container") == len(copies(contrun, run)) == 2
    contrun("gc", "--container-files", "--backups", "-y")
    assert copies(contrun, run) == contrun.inspect(run)["warnings"] == []
    assert not list((contrun.home / "runs" / run).glob("backups/*"))
    assert (contrun.path(run) / "train.log").read_text() == "1\n2\n"


def test_an_images_own_volume_and_a_quiet_cache_are_kept_too(contrun):
    contrun.write("image/Dockerfile", f"FROM {BUSYBOX}\nVOLUME /results\n")
    command = "echo 1 > /results/a; mkdir /tmp/__pycache__; echo 2 > /tmp/__pycache__/b"
    run = contrun.up(command=command, build="image", user="root", checkpoint={"commit": True})
    quiet = contrun.up(name="quiet", command=command.partition("; ")[2], image=BUSYBOX)
    assert "/results/a" in contrun.wait(run)["warnings"][0]
    assert read(*copies(contrun, run)) == {"results/a": b"1\n"}
    assert contrun.wait(quiet)["warnings"] == []
    assert read(*copies(contrun, quiet)) == {"tmp/__pycache__/b": b"2\n"}
    contrun("rm", run, quiet, "-y")
    assert contrun.job_containers() == []


def test_the_container_stays_where_there_is_no_room_for_a_copy(small_disk, make_contrun, engine):
    contrun = make_contrun(engine, home=small_disk.path / "state")
    command = "[ $CONTRUN_ATTEMPT = 2 ] || { head -c 20000000 /dev/zero > /tmp/.cache; exit 1; }"
    run = contrun.up(command=command, image=BUSYBOX, resume={"delay": "0s"})
    record = contrun.wait(run)
    assert "too little room" in record["warnings"][0]
    assert [one["Id"] for one in contrun.job_containers()] == [record["attempts"][0]["container"]]
    assert "19" in contrun("gc", "--container-files", "-y").stdout
    assert contrun.job_containers() == []
    contrun("rm", run, "-y")


def test_a_new_folder_is_fetched_whole_unless_a_volume_is_mounted_in_it():
    added = {"/out", "/out/a", "/out/a/b", "/mnt", "/mnt/data", "/mnt/x", "/mnt/x/y", "/etc/new"}
    written = Written(frozenset({*added, "/etc", "/etc/passwd"}), frozenset(added), mounts=("/mnt/data",))
    assert list(container_files._pieces(written)) == ["/etc/new", "/etc/passwd", "/mnt/x", "/out"]


@pytest.mark.parametrize(
    ("path", "size", "loud"),
    [
        *((path, 9, True) for path in ("/usr/local/kaldi/egs/x", "/librispeech/x", "/var/log/train/x")),
        *(("/tmp/tmpab12cd/model.ckpt-1.index", 9, True), ("/tmp/x", 1 << 20, True), ("/tmp/x", 9, False)),
        *((path, 1 << 30, False) for path in ("/etc/ld.so.cache", "/opt/lib/site-packages/a/model.pt")),
    ],
)
def test_names_decide_only_what_is_worth_a_warning(path, size, loud):
    assert bool(container_files.notable({path: size}, wrote_elsewhere=True)) == loud
