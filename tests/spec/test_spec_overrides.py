"""`--set`, on a spec file and on a stored run."""

import shutil

import pytest

from contrun.spec.load import SpecError, amend
from contrun.spec.model import Gpus, Resources, Resume


@pytest.mark.parametrize(
    ("keys", "overrides", "field", "expected"),
    [
        ("resources: {cpus: 2}", ["resources.memory=32GB"], "resources", Resources(2, 32 << 30)),
        ("resources: {cpus: 2}", ["resources={pids: 3}"], "resources", Resources(pids=3)),
        ("resources: {cpus: 2}", ["resources.cpus="], "resources", Resources()),
        ("resources: {memory: 16}", ["resources.memory=16g"], "resources", Resources(memory=16 << 30)),
        ("", ["resources.ulimits.core=0"], "resources", Resources(ulimits={"core": (0, 0)})),
        ("env: [A=1]", ["env.model.lr=1e-4", "env.B="], "env", {"A": "1", "model.lr": "1e-4", "B": ""}),
        ("", ["env.A=[1, 2] # x=y", "env.B=null"], "env", {"A": "[1, 2] # x=y", "B": "null"}),
        ("", ["env=[A=1]", "env.B=2", "env.B=3"], "env", {"A": "1", "B": "3"}),
        ("matrix: {A: [1, 2]}", ["env.A=3"], "params", {"A": "3"}),
        ("matrix: {A: [1, 2]}", ["matrix.A=[010]"], "params", {"A": "010"}),
        ("matrix: {A: [1, 2], B: 1}", ["matrix.A="], "params", {"B": "1"}),
        ("gpus: 1", ["gpus=[0, 1]"], "gpus", Gpus(2, ids=("0", "1"))),
        ("gpus: 2", ["gpus.exclude=3"], "gpus", Gpus(2, exclude=("3",))),
        ("gpus: [0, 1]", ["gpus.count=1"], "gpus", Gpus(1, ids=("0", "1"))),
        ("", ["gpus.memory="], "gpus", Gpus()),
        ("resume: on", ["resume.max=9"], "resume", Resume("on", max=9)),
        ("resume: {max: 9}", ["resume=off"], "resume", Resume("off")),
        ("", ["command=[ -f a ] && echo a: b # c"], "command", "[ -f a ] && echo a: b # c"),
        ("", ["command=[python, a.py]"], "command", ("python", "a.py")),
        ("", ["resume.when=[ab]*.pt"], "resume", Resume("on", when="[ab]*.pt")),
        ("", ["image=", "runtime=host"], "image", None),
    ],
)
def test_set(project, keys, overrides, field, expected):
    assert getattr(project.spec(keys, *overrides), field) == expected


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("gpus", "write KEY=VALUE"),
        ("a..b=1", "write KEY=VALUE"),
        ("resources.memroy=1g", "did you mean `memory`"),
        ("memory=1g", "resources.memory"),
        ("LR=1", "env.LR=VALUE"),
        ("resources.memory=32", "has no unit"),
        ("gpus=[0, 1", "close the bracket"),
        ("image.tag=1", "`image` has no keys"),
        ("volumes.0=.:/a", "volumes=["),
    ],
)
def test_a_bad_override_names_the_flag_and_not_the_file(project, override, said):
    text = project.problem("volumes: [.:/b]", override)
    assert text.startswith("--set: ") and said in text


def test_an_override_does_not_reach_through_an_alias(project):
    project.write("Dockerfile", "")
    spec = project.spec("env: &both {A: 1}\nbuild: {context: ., args: *both}", "env.A=2")
    assert (spec.env, spec.build.args) == ({"A": "2"}, {"A": "1"})


@pytest.fixture
def stored(project, monkeypatch):
    """A run whose folders and secret are gone."""
    project.write("old$/data/a", "")
    monkeypatch.setenv("TOKEN", "s3cret")
    spec = project.with_keys("""
        code: old$
        volumes: [old$/data:/data]
        secrets: [TOKEN]
        env: {A: 1, B: 1}
        matrix: {LR: [1, 2]}
        resources: {memory: 1GB, cpus: 2}
    """).specs[1]
    shutil.rmtree("old$")
    monkeypatch.delenv("TOKEN")
    return spec


def test_amending_changes_only_what_is_set(project, stored):
    changed = amend(stored, ["resources.memory=2GB", "env.LR=3"], project.path)
    assert changed.resources == Resources(2, 2 << 30)
    assert (changed.env["LR"], changed.params) == ("3", {"LR": "3"})
    assert amend(changed, ["resources.memory=1GB", "env.LR=2"], project.path) == stored


def test_an_env_file_given_later_wins_over_the_stored_values(project, stored):
    project.write("new.env", "A=2\nB=2")
    assert amend(stored, ["env_file=new.env", "env.B=3"], project.path).env == {"A": "2", "B": "3", "LR": "2"}


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("volumes=[./none:/a]", "does not exist"),
        ("secrets=[UNSET]", "not set in this shell"),
        ("matrix.LR=[1, 2]", "can't become several"),
        ("notify=ntfy://a", "existing run"),
        ("runtime=host", "needs a container"),
    ],
)
def test_what_is_amended_is_checked(project, stored, override, said):
    with pytest.raises(SpecError, match=said):
        amend(stored, [override], project.path)
