"""Saves that the real libraries wrote, and trees to put them in."""

import shutil
from pathlib import Path

from contrun.base.keepalive import Keepalive
from contrun.base.tree import Tree
from contrun.checkpoint.capture.snapshot import Draft

SAVES = Path(__file__).parent / "fixtures" / "saves"
TORCH = (SAVES / "single" / "zipped.pt").read_bytes()


def tree_at(work):
    """The tree of a job whose work folder this is, and that checkpoints `exp`."""
    (work / "exp").mkdir(parents=True, exist_ok=True)
    return Tree({"/job": str(work)}, ("/job/exp",))


def place(name, folder):
    shutil.copytree(SAVES / name, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def snapshot(root, name, previous=None, settling=None, patient=False):
    """Take `root/work/exp` into `root/name`."""
    draft = Draft(root / name, tree_at(root / "work"), previous, Keepalive())
    manifest = draft.fill(settling, patient=patient)
    draft.sync()
    manifest.write(root / name)
    return root / name, manifest
