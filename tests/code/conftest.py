import os
import subprocess

import pytest

from contrun.code.select import select
from contrun.spec.model import Code


class Tree:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return Tree(self.path / name)

    def write(self, *names, text=None):
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(os.fsencode(f"{name}\n" if text is None else text))
        return self

    def link(self, name, target):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).symlink_to(target)
        return self

    def git(self, *arguments):
        settings = ("user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always")
        argv = ["git", *(part for one in settings for part in ("-c", one)), *map(str, arguments)]
        return subprocess.run(argv, cwd=self.path, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self):
        self.git("init")
        self.git("add", "-A")
        self.git("commit", "-m", "Add files")
        return self

    def select(self, *exclude, **options):
        return select(Code(str(self.path)), exclude, **options)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return Tree(tmp_path / "project")


@pytest.fixture
def outside(tmp_path):
    return Tree(tmp_path / "outside")
