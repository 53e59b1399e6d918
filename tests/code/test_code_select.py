"""Which files a run gets."""

import os
import socket

import pytest
import yaml

from contrun.code import select as selecting
from contrun.code.refusals import Uncopyable, volumes_line
from contrun.errors import ContrunError
from contrun.spec.layout import job_path, submitted_path
from contrun.spec.load import load_data
from contrun.spec.model import Volume

IGNORES = "*.log\n!keep.log\n/data/\nbuild/\ndocs/**/*.pdf\nout/*\n!out/.keep\n\\#*\n[bad\n# note\ntmp  \n"
FILES = [
    *("a.py", "a.log", "keep.log", "data/x", "src/data/x", "src/build/x", "lib/build", "docs/a/b.pdf"),
    *("docs/a/b.md", "out/.keep", "out/x/y", "#x", "src/tmp/x", "src/own.txt", "own.txt", "src/b.log"),
]
KEPT = {".gitignore", "src/.gitignore", "a.py", "keep.log", "src/data/x", "lib/build", "docs/a/b.md"}
KEPT |= {"out/.keep", "own.txt", "src/b.log"}


@pytest.mark.parametrize("how", ["committed", "untracked", "no repository", "no git"])
def test_what_git_ignores_is_left_out(tree, how, monkeypatch):
    tree.write(*FILES).write(".gitignore", text=IGNORES).write("src/.gitignore", text="own.txt\n!b.log")
    if how == "untracked":
        tree.git("init")
    elif how != "no repository":
        tree.commit()
    if how == "no git":
        monkeypatch.setenv("PATH", "/nowhere")
    selection = tree.select()
    assert set(selection.files) == KEPT
    assert selection.skipped == ("data", "out/x", "src/build", "src/tmp")
    assert selection.size == sum((tree.path / name).stat().st_size for name in KEPT)


def test_a_tracked_file_is_kept_though_ignored_and_a_deleted_one_is_not_missed(tree):
    tree.write("data/small.csv", "gone.py", "was-a-file").commit()
    tree.write("data/big.bin", "new.py").write(".gitignore", text="data")
    (tree.path / "gone.py").unlink()
    (tree.path / "was-a-file").unlink()
    tree.write("was-a-file/inner")
    assert set(tree.select().files) == {".gitignore", "data/small.csv", "new.py", "was-a-file/inner"}


def test_contrunignore_overrules_git_both_ways(tree):
    tree.write("a.py", "notes/a", "src/a.tmp", "src/b.py").write(".gitignore", text="build/\n*.so").commit()
    tree.write("build/deep/x", "build/x.o", "fast.so", "other.so", "big [1]/x")
    tree.write(".contrunignore", text="\ufeff./notes/\r\n!build/\r\n*.o\r\n!fast.so\r\nbig*\r\n.*ignore\r\n")
    tree.write("src/.contrunignore", text="/*.tmp")
    selection = tree.select()
    assert set(selection.files) == {"a.py", "src/b.py", "build/deep/x", "fast.so"}
    assert selection.skipped == ("big [1]", "notes")


def test_a_folder_inside_a_repository_follows_the_rules_above_it(tree):
    tree.write("egs/a.py", "top.py").write(".gitignore", text="*.log\nscratch").commit()
    tree.write("egs/a.log", "scratch/try.py")
    assert (tree / "egs").select().files == ("a.py",)
    assert (tree / "scratch").select().files == ("try.py",)


def test_submodules_and_nested_repositories(tree, outside):
    outside.write("lib.py").write(".gitignore", text="*.o").commit()
    tree.write("a.py").commit().git("submodule", "add", outside.path, "third/party")
    tree.write("third/party/x.o", "third/party/new.py")
    (tree / "clone").write("b.py").write(".gitignore", text="*.tmp").commit().write("b.tmp")
    assert {path for path in tree.select().files if ".git" not in os.path.basename(path)} == {
        "a.py",
        "third/party/lib.py",
        "third/party/new.py",
        "clone/b.py",
    }
    assert not any(".git" in path.split("/") for path in tree.select().files)


@pytest.mark.parametrize("repository", [True, False])
def test_odd_names_and_odd_files(tree, repository, monkeypatch):
    names = {"a b", "new\nline", "-dash", "*", "é/中", os.fsdecode(b"\xff"), '"q"', "back\\slash"}
    tree.write(*names).write(".contrunignore", text=".contrunignore")
    (tree.path / "logs").mkdir()
    if repository:
        tree.commit()
    os.mkfifo(tree.path / "pipe")
    monkeypatch.chdir(tree.path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    selection = tree.select()
    assert set(selection.files) == names
    assert (set(selection.folders), selection.skipped) == ({"é", "logs"}, ())


def test_environments_caches_and_the_state_folder_are_left_out(tree):
    tree.write("a.py", "__pycache__/a.pyc", "env/pyvenv.cfg", "conda/conda-meta/x", ".state/runs/x")
    tree.link("env/python", "/bin/sh")
    selection = tree.select(tree.path / ".state", tree.path, tree.path.parent)
    assert (selection.files, selection.skipped) == (("a.py",), (".state", "conda", "env"))


def test_what_volumes_supply_or_hide_is_left_out(tree, outside):
    tree.write("a.py", "all.h5", "corpus/x", "exp/x")
    volumes = [Volume(str(tree.path / "corpus"), "/data"), Volume(str(outside.path), "/job/exp")]
    volumes += [Volume(str(tree.path), "/src"), Volume(str(tree.path / "all.h5"), "/all.h5")]
    selection = tree.select(volumes=volumes)
    assert (selection.files, selection.skipped) == (("a.py",), ("all.h5", "corpus"))


def test_symlinks_that_stay_inside_lead_into_the_copy(tree):
    tree.write("conf/a").link("plain", "conf/a").link("conf/up", "../plain").link("dangling", "later")
    tree.link("conf/absolute", tree.path / "conf/a").link("around", "../project/conf").link("loop", "loop")
    tree.link("in-image", "/opt/not-on-this-machine")
    assert dict(tree.select().links) == {
        "plain": "conf/a",
        "conf/up": "../plain",
        "dangling": "later",
        "conf/absolute": "a",
        "around": "conf",
        "loop": "loop",
        "in-image": "/opt/not-on-this-machine",
    }


def fixed_specs(tree):
    """The refusal, and the spec that each of its ways gives when pasted in."""
    with pytest.raises(Uncopyable) as caught:
        tree.select()
    specs = []
    for lines in ([volumes_line(caught.value.mounts)], caught.value.in_place):
        assert all(line in str(caught.value) for line in lines)
        document = {"image": "a", "command": "run", "code": "."} | yaml.safe_load("\n".join(lines))
        specs += load_data(document, tree.path).specs
    return str(caught.value), specs


def test_a_kaldi_recipe_is_refused_with_lines_that_work(tree):
    tree.write("egs/wsj/s5/steps/a.sh", "egs/wsj/s5/utils/b.sh", "egs/my/s5/run.sh", "src/bin/tool")
    recipe = (tree / "egs/my/s5").link("steps", "../../wsj/s5/steps").link("utils", "../../wsj/s5/utils/")
    tree.commit()
    message, (mounted, live) = fixed_specs(recipe)
    assert "steps -> ../../wsj/s5/steps" in message
    assert recipe.select(volumes=mounted.volumes).files == ("run.sh",)
    assert os.path.isfile(submitted_path(mounted, "/job/steps/a.sh"))
    assert live.code.live and job_path(live, "../../../src/bin/tool") == "/job/src/bin/tool"
    assert os.path.isfile(submitted_path(live, job_path(live, "utils/b.sh")))


def test_many_absolute_symlinks_are_fixed_by_one_mount(tree, outside):
    for number in range(20):
        outside.write(f"a: $b/{number}.wav")
        tree.link(f"wav/{number}.wav", outside.path / f"a: $b/{number}.wav")
    message, (mounted, _) = fixed_specs(tree)
    assert "and 17 more" in message
    assert mounted.volumes == (Volume(f"{outside.path}/a: $b", f"{outside.path}/a: $b"),)
    assert len(tree.select(volumes=mounted.volumes).links) == 20


def test_a_symlink_that_leaves_by_way_of_another_is_refused(tree):
    tree.link("here", ".").link("out", "here/..")
    assert "out -> here/.." in fixed_specs(tree)[0]


def test_an_ignored_symlink_is_only_named(tree, outside):
    tree.write(".gitignore", text=os.fsdecode(b"# donn\xe9es\ndata")).link("data", outside.path)
    tree.write(".contrunignore", text="exp/").link("exp", outside.path)
    assert tree.select().skipped == ("data", "exp")


def test_a_tree_too_heavy_is_refused_with_lines_that_work(tree):
    tree.write("a.py", "my data/load.py", "my data/raw/1.bin", "my data/raw/2.bin", "weights.pt")
    for name, size in (
        ("my data/raw/1.bin", 2 << 30),
        ("my data/raw/2.bin", 2 << 30),
        ("weights.pt", 3 << 30),
    ):
        os.truncate(tree.path / name, size)
    message, (mounted, live) = fixed_specs(tree)
    assert "7GB" in message and "my data/raw, weights.pt" in message
    assert tree.select(volumes=mounted.volumes).files == ("a.py", "my data/load.py")
    assert live.code.live


def test_a_tree_of_too_many_files_is_refused(tree, monkeypatch):
    monkeypatch.setattr(selecting, "MAX_FILES", 20)
    tree.write("a.py", *(f"images/{kind}/{n}.png" for kind in ("cat", "dog", "owl") for n in range(30)))
    message, (mounted, _) = fixed_specs(tree)
    assert "over 20 files" in message
    assert tree.select(volumes=mounted.volumes).files == ("a.py",)


def test_a_missing_folder_is_an_error(tree):
    tree.path.rmdir()
    with pytest.raises(ContrunError, match="can't read"):
        tree.select()
