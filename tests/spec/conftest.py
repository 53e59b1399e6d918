import os
import textwrap

import pytest

from contrun.spec.load import SpecError, load_file


class Project:
    """A folder, made the current one, with specs to load."""

    def __init__(self, path):
        self.path = path

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        )
        return file

    def plan(self, text, *overrides, **options):
        self.write("job.yaml", text)
        return load_file("job.yaml", overrides, **options)

    def with_keys(self, keys, *overrides):
        """The plan of a spec that starts with `keys`, and has the required ones where they lack them."""
        keys = textwrap.dedent(keys).strip("\n") + "\n"
        starts = {line.partition(":")[0] for line in keys.split("\n")}
        keys += "" if starts & {"image", "build", "runtime"} else "image: python:3.12\n"
        return self.plan(keys + ("" if "command" in starts else "command: 'true'\n"), *overrides)

    def spec(self, keys, *overrides):
        (spec,) = self.with_keys(keys, *overrides).specs
        return spec

    def problems(self, text, *overrides):
        with pytest.raises(SpecError) as caught:
            self.plan(text, *overrides)
        return caught.value.problems

    def problem(self, keys, *overrides):
        """The text of the one problem of a spec with these keys."""
        with pytest.raises(SpecError) as caught:
            self.with_keys(keys, *overrides)
        assert len(caught.value.problems) == 1, str(caught.value)
        return str(caught.value)


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith(("DATA", "TOKEN", "UNSET"))]:
        monkeypatch.delenv(name)
    return Project(folder)
