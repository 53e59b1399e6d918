"""The frozen copy, and work folders made from it."""

import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest

from contrun.base.records import from_data, to_data
from contrun.code.freeze import Frozen, freeze, tree_hash
from contrun.code.git import MAX_PATCH
from contrun.code.thaw import thaw
from contrun.errors import ContrunError


@pytest.fixture
def frozen(tree, tmp_path):
    """Freezes the tree as it is now, and returns the copy and its record."""

    def make(source=tree):
        target = tmp_path / "frozen" / str(len(list(tmp_path.glob("frozen/*"))))
        return target, freeze(source.select(), target)

    return make


@pytest.fixture
def work(tmp_path):
    return tmp_path / "run" / "work"


def test_a_work_folder_is_a_private_copy_of_the_tree_as_submitted(tree, frozen, work):
    tree.write("run.sh", "src/a.py", os.fsdecode(b"\xff")).link("latest", "src/a.py")
    (tree.path / "empty").mkdir()
    (tree.path / "run.sh").chmod(0o750)
    os.utime(tree.path / "src/a.py", ns=(1, 1_500_000_000_123_456_789))
    (tree.path / "src").chmod(0o555)
    copy, record = frozen()
    assert (record.files, record.size, record.commit) == (4, 18, None)
    assert record.hash == tree_hash(tree.path)
    tree.write("run.sh", text="edited")

    thaw(copy, work)
    assert tree_hash(work) == record.hash
    assert os.listdir(work.parent) == ["work"]
    assert (work / "run.sh").stat().st_mode & 0o777 == 0o750
    assert (work / "src").stat().st_mode & 0o777 == 0o755
    assert (work / "src/a.py").stat().st_mtime_ns == 1_500_000_000_123_456_789
    assert os.readlink(work / "latest") == "src/a.py" and (work / "empty").is_dir()
    (work / "latest").write_text("the job's")
    assert tree_hash(copy) == record.hash


def test_the_hash_follows_names_contents_links_and_the_executable_bit(tree):
    tree.write("a").link("l", "a")
    hashes = [tree_hash(tree.path)]
    os.utime(tree.path / "a", (1, 1))
    (tree.path / "a").chmod(0o600)
    assert tree_hash(tree.path) == hashes[0]
    for change in ("chmod +x a", "echo >> a", "mv a b", "ln -sf b l", "rm l; printf b > l"):
        subprocess.run(change, shell=True, cwd=tree.path, check=True)
        hashes.append(tree_hash(tree.path))
    assert len(set(hashes)) == len(hashes)


def test_the_hash_never_changes_its_definition(tree):
    # Exports carry it, and another version of contrun checks it on import.
    tree.write("a", "b/c", text="1").link("l", "a")
    (tree.path / "a").chmod(0o755)
    one = hashlib.sha256(b"1").hexdigest()
    listing = f"a\0program\0{one}\0b/c\0file\0{one}\0l\0link\0a\0"
    assert tree_hash(tree.path) == hashlib.sha256(listing.encode()).hexdigest()


def test_the_record_holds_the_commit_and_a_patch_that_applies(tree, frozen):
    tree.write("top.py", "sub/a.py", "sub/gone.py", "sub/old.py", "sub/same.py", "sub/private.txt").commit()
    sub = tree / "sub"
    assert frozen(sub)[1].changes == ()
    tree.write("top.py", "sub/a.py", "sub/private.txt", text="changed\n").write("sub/new.py")
    sub.write(".contrunignore", text="private.txt\n.contrunignore").git("mv", "old.py", "moved.py")
    (sub.path / "gone.py").unlink()
    index = (tree.path / ".git/index").read_bytes()
    _, record = frozen(sub)
    assert record.commit == tree.git("rev-parse", "HEAD")
    assert record.changes == ("a.py", "gone.py", "moved.py", "new.py", "old.py")
    assert "private" not in record.patch and not record.truncated
    assert (tree.path / ".git/index").read_bytes() == index
    assert from_data(Frozen, json.loads(json.dumps(to_data(record)))) == record

    tree.git("reset", "--hard")
    tree.write("patch", text=record.patch).git("apply", "--directory=sub", "patch")
    assert (sub.path / "a.py").read_text() == "changed\n" and (sub.path / "moved.py").exists()


def test_a_long_patch_is_cut_but_the_copy_is_whole(tree, frozen):
    tree.write("a").commit().write("a", text="line\n" * 200_000)
    copy, record = frozen()
    assert record.truncated and len(record.patch) == MAX_PATCH
    assert (copy / "a").stat().st_size == 1_000_000


def test_a_repository_without_a_commit(tree, frozen):
    tree.write("a").git("init")
    assert frozen()[1].commit is None


def test_a_file_that_vanishes_after_the_listing_is_left_out(tree, tmp_path):
    selection = tree.write("a", ".a.swp").select()
    (tree.path / ".a.swp").unlink()
    assert freeze(selection, tmp_path / "copy").files == 1


def test_a_full_disk_leaves_nothing_behind(tree, small_disk):
    tree.write("a", text="x" * 1_000_000)
    small_disk.fill()
    before = os.listdir(small_disk.path)
    with pytest.raises(ContrunError, match="no room"):
        freeze(tree.select(), small_disk.path / "copy")
    assert os.listdir(small_disk.path) == before


KILLED_AT = """
import os, sys
from pathlib import Path
from contrun.code.thaw import thaw

frozen, root = map(Path, sys.argv[1:])
for step in range(1000):
    if not (child := os.fork()):
        steps = iter(range(step))
        changes = ("open", "os.mkdir", "os.rename", "os.symlink", "os.chmod", "os.utime", "os.rmdir")
        sys.addaudithook(lambda event, _: event in changes and next(steps, None) is None and os._exit(9))
        thaw(frozen, root / str(step) / "work")
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
"""


def test_thawing_can_be_repeated_after_a_kill_at_any_step(tree, frozen, tmp_path):
    tree.write("a", "src/b").link("l", "a")
    copy, record = frozen()
    subprocess.run([sys.executable, "-c", KILLED_AT, copy, tmp_path / "runs"], check=True)
    runs = list((tmp_path / "runs").iterdir())
    assert 10 < len(runs) < 500
    for run in runs:
        thaw(copy, run / "work")
        assert tree_hash(run / "work") == record.hash
        assert os.listdir(run) == ["work"]


def test_thawing_again_keeps_the_jobs_files(tree, frozen, work):
    copy, _ = frozen(tree.write("a", "src/b"))
    thaw(copy, work)
    (work / "src/b").write_text("the job's")
    thaw(copy, work)
    assert (work / "src/b").read_text() == "the job's"


def test_new_code_is_laid_over_without_following_the_jobs_symlinks(tree, frozen, work, outside):
    outside.write("a", "b", text="not ours")
    names = ("a", "src/b", "was-file", "lib/c", "linked")
    (tree.write(*names).path / "exp").mkdir()
    thaw(frozen()[0], work)
    script = f"""
        ln -sf {outside.path}/a a; rm -r src; ln -s {outside.path} src; ln -f {outside.path}/b linked
        rm was-file; mkdir was-file; echo result > was-file/r; echo result > lib/r; chmod 555 lib
        rmdir exp; ln -s {outside.path} exp
    """
    subprocess.run(["sh", "-ec", script], cwd=work, check=True)
    before = tree_hash(outside.path)

    thaw(frozen(tree.write(*names, text="fixed"))[0], work, overwrite=True)
    assert [(work / name).read_text() for name in names] == ["fixed"] * len(names)
    assert tree_hash(outside.path) == before
    assert (work / "was-file.old1/r").read_text() == (work / "lib/r").read_text() == "result\n"
    assert (work / "exp").is_symlink()


def test_only_what_changed_in_the_code_replaces_the_jobs_files(tree, frozen, work):
    old, _ = frozen(tree.write("src/a.py", "exp/model.pt", "tmp/x").link("last", "exp"))
    thaw(old, work)
    (work / "exp/model.pt").write_text("three days of training")
    shutil.rmtree(work / "tmp")
    new, _ = frozen(tree.write("src/a.py", "src/new/b.py", text="fixed"))
    thaw(new, work, overwrite=True, previous=old)
    assert (work / "src/a.py").read_text() == (work / "src/new/b.py").read_text() == "fixed"
    assert (work / "exp/model.pt").read_text() == "three days of training"
    assert not (work / "tmp").exists()


def test_what_a_trial_of_the_fix_wrote_never_replaces_or_outdates_the_jobs_saves(tree, frozen, work):
    old, _ = frozen(tree.write("run.sh", "Makefile", "data/vocab.pkl"))
    thaw(old, work)
    (work / "exp/checkpoint-900").mkdir(parents=True)
    jobs = ("exp/model.pt", "exp/checkpoint-900/a.bin", "exp/dump", "run.sh", "Makefile")
    for name in jobs:
        (work / name).write_text("the job's")
    trial = ["exp/checkpoint", "exp/checkpoint-1/a.bin", "exp/dump", "exp/model.pt", "exp/model_10.pt"]
    fixes = ["run.sh", "Makefile", "exp/model.py", "data/vocab.pkl", "pretrained/model.pt"]
    new, _ = frozen(tree.write(*trial, *fixes, text="new"))
    for _ in range(2):  # as after a kill
        assert thaw(new, work, overwrite=True, previous=old) == trial
        assert {(work / name).read_text() for name in fixes} == {"new"}
        assert {(work / name).read_text() for name in (*jobs[:3], "run.sh.old1", "Makefile.old1")} == {
            "the job's"
        }
        assert sorted(os.listdir(work / "exp")) == ["checkpoint-900", "dump", "model.pt", "model.py"]
        assert not (work / "run.sh.old2").exists()
