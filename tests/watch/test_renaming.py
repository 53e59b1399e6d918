"""The benchmark's own parts: its programs describe themselves, and renaming leaves no name behind."""

import ast

import pytest

from benchmarks.hangs.cases import KNOWN, load
from benchmarks.hangs.renaming import renamed

CASES = load(KNOWN)


def test_a_file_says_what_it_is(tmp_path):
    (tmp_path / "one.py").write_text('"""deadlock: waits"""\n# ports: 80\nwait()  # stuck\n')
    (tmp_path / "shared.py").write_text("def wait(): ...\n")
    (case,) = load(tmp_path)
    assert (case.kind, case.what, case.command, case.option("ports")) == (
        "deadlock",
        "waits",
        "python one.py",
        "80",
    )
    assert (case.right_lines, set(case.files)) == ({("one.py", 3)}, {"one.py", "shared.py"})


@pytest.mark.parametrize("kind", ["deadlock", "hung", "healthy"])
def test_renaming_changes_every_function_and_file_and_moves_no_line(kind):
    for case in (one for one in CASES if one.kind == kind and one.file.endswith(".py")):
        other = renamed(case)
        assert not case.files.keys() & other.files.keys()
        assert other.file in other.command
        assert {line for _, line in case.right_lines} == {line for _, line in other.right_lines}
        functions = (
            one for one in ast.parse(other.files[other.file]).body if isinstance(one, ast.FunctionDef)
        )
        assert all(one.name.startswith("heartbeat_") for one in functions)
