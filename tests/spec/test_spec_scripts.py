"""The scripts that a command would run."""

import os
import re

import pytest

from contrun.spec.calls import imported_modules, simple_commands

SETS = "true\nexport CUDA_VISIBLE_DEVICES=2\n"
PYTHON_SETS = "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '2'\n"


def places(project, command, files, keys="code: ."):
    for name, text in files.items():
        project.write(name, text)
    warnings = project.with_keys(f"{keys}\ngpus: 1", f"command={command}").warnings
    assert all("sets CUDA_VISIBLE_DEVICES" in warning for warning in warnings)
    return [warning.removeprefix(f"{project.path}/").partition(": ")[0] for warning in warnings]


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        ("bash a.sh", {"a.sh": SETS}, "a.sh:2"),
        ("[bash, -e, /job/a]", {"a": SETS}, "a:2"),
        ("[sh, -c, cd s && ./a]", {"s/a": "#!/bin/sh\n" + SETS}, "s/a:3"),
        ("A=1 nohup bash 'a b.sh' | tee log", {"a b.sh": SETS}, "a b.sh:2"),
        ("./run.sh", {"run.sh": "[ -f path.sh ] && . ./path.sh;", "path.sh": SETS}, "path.sh:2"),
        ("bash s/a.sh", {"s/a.sh": 'source "$(dirname "$0")/env"', "s/env": SETS}, "s/env:2"),
        ("bash s/a.sh", {"s/a.sh": "source $HERE/env.sh", "s/env.sh": SETS}, "s/env.sh:2"),
        ("bash a.sh", {"a.sh": "bash a.sh\npython -u \\\n  b.py", "b.py": PYTHON_SETS}, "b.py:2"),
        ("bash a.sh", {"a.sh": "true\nCUDA_VISIBLE_DEVICES=$1 python b.py"}, "a.sh:2"),
        ("torchrun --standalone a.py", {"a.py": PYTHON_SETS}, "a.py:2"),
        ("python -m pkg.train", {"pkg/train.py": PYTHON_SETS}, "pkg/train.py:2"),
        ("python a.py", {"a.py": "import os, config as c", "config.py": PYTHON_SETS}, "config.py:2"),
        (
            "python a.py",
            {"a.py": "from p import q", "p/q.py": "from .r import *", "p/r.py": PYTHON_SETS},
            "p/r.py:2",
        ),
        ("python a.py", {"a.py": 'os.putenv("CUDA_VISIBLE_DEVICES", "1")'}, "a.py:1"),
        ("CUDA_VISIBLE_DEVICES=1 python a.py", {}, "command"),
    ],
)
def test_a_script_that_picks_its_own_cards(project, command, files, expected):
    assert places(project, command, files) == [expected]


def test_scripts_are_found_in_a_volume_and_from_the_workdir(project):
    files = {"kaldi/s5/run.sh": ". ./path.sh", "kaldi/s5/path.sh": SETS}
    keys = "volumes: [./kaldi:/opt/kaldi]\nworkdir: /opt/kaldi/s5"
    assert places(project, "./run.sh", files, keys) == ["kaldi/s5/path.sh:2"]
    assert places(project, f"bash {project.path}/kaldi/s5/path.sh", {}, "runtime: host") == [
        "kaldi/s5/path.sh:2"
    ]
    assert places(project, f"bash {project.path}/kaldi/s5/path.sh", {}, "") == []


def test_reading_the_variable_or_an_unused_script_is_fine(project):
    files = {
        "a.sh": """
            # export CUDA_VISIBLE_DEVICES=1
            echo "CUDA_VISIBLE_DEVICES=$X"; echo using CUDA_VISIBLE_DEVICES=1
            export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}
            python b.py  # and not c.py
        """,
        "b.py": "print(os.environ['CUDA_VISIBLE_DEVICES'] == '0', os.environ.get('CUDA_VISIBLE_DEVICES'))",
        "c.py": PYTHON_SETS,
    }
    assert places(project, "bash a.sh", files) == []


@pytest.mark.parametrize(
    ("command", "files", "broken"),
    [
        ("bash a.sh", {"a.sh": b"# note\r\nset -e\r\n"}, "a.sh:2"),
        ("./a.py", {"a.py": b"#!/usr/bin/env python\r\n"}, "a.py:1"),
        ("bash a.sh", {"a.sh": b". ./path.sh\n", "path.sh": b"export A=1\r\n"}, "path.sh:1"),
        ("python prepare.py && bash -o pipefail a", {"a": b"ls\r\n"}, "a:1"),
        ("timeout 1h bash a.sh", {"a.sh": b"ls\r\n"}, "a.sh:1"),
        ("cat a.sh; bash a.sh", {"a.sh": b"ls\r\n"}, "a.sh:1"),
    ],
)
def test_a_crlf_script_gets_a_warning_with_a_fix_that_works(project, command, files, broken):
    for name, data in files.items():
        project.write(name, data)
    (text,) = project.with_keys("code: .", f"command={command}").warnings
    assert text.startswith(f"{project.path}/{broken}: ") and "CRLF" in text
    assert os.system(re.search("run: (.*)", text)[1]) == 0
    assert project.with_keys("code: .", f"command={command}").warnings == ()


@pytest.mark.parametrize(
    ("command", "files", "warnings"),
    [
        ("python a.py", {"a.py": b"#!/usr/bin/env python\r\nprint(1)\r\n"}, 0),
        ("bash a.sh", {"a.sh": b"cat <<END\nGET /\r\nEND\n", "other.sh": b"ls\r\n"}, 0),
        ("bash a.sh", {"a.sh": b"if false; then\n  bash b.sh\nfi\n", "b.sh": b"ls\r\n"}, 1),
        ("bash a.sh", {"a.sh": b"false && bash b.sh\n", "b.sh": b"ls\r\n"}, 1),
        ("make unix && bash a.sh", {"a.sh": b"ls\r\n"}, 1),
        ("sed -i 's/\\r//' a.sh && bash a.sh", {"a.sh": b"ls\r\n"}, 1),
    ],
)
def test_crlf_that_may_do_no_harm_is_let_through(project, command, files, warnings):
    for name, data in files.items():
        project.write(name, data)
    assert len(project.with_keys("code: .", f"command={command}").warnings) == warnings


def test_a_script_beside_a_spec_without_code(project):
    project.write("a.py", "")
    (warning,) = project.with_keys("command: python a.py").warnings
    assert "add `code: .`" in warning
    assert project.with_keys("command: python a.py\nvolumes: [./a.py:/job/a.py]").warnings == ()
    assert project.with_keys("command: python /opt/a.py b.py").warnings == ()


def test_odd_files_are_passed_over(project):
    os.mkfifo("pipe.sh")
    os.symlink("loop.sh", "loop.sh")
    project.write("program", b"\x7fELF\0\r\n")
    assert places(project, "bash pipe.sh; bash loop.sh; ./program; bash .; bash ''; cd", {}) == []


def test_the_search_ends_on_a_long_chain_of_scripts(project):
    files = {f"{n}.sh": f"bash {n + 1}.sh" for n in range(300)} | {"300.sh": SETS}
    assert places(project, "bash 0.sh", files) == []


def test_a_host_job_that_picks_its_cards_is_told_of_the_leases(project):
    project.write("a.sh", SETS)
    (warning,) = project.with_keys("runtime: host\ncode: .\ncommand: bash a.sh").warnings
    assert "leased to someone else" in warning


@pytest.mark.parametrize(
    "command",
    [
        "cd 'egs/s 5' && ./run.sh",
        'true\n(cd "egs/s 5"; ./run.sh) # cd elsewhere',
        "nice bash -lc 'cd \"egs/s 5\" && ./run.sh'",
        ("bash", "-e", "-c", "true\ncd 'egs/s 5'\n./run.sh"),
    ],
)
def test_simple_commands_are_found_however_the_line_is_wrapped(command):
    assert list(simple_commands(command))[-2:] == [["cd", "egs/s 5"], ["./run.sh"]]


def test_imports_are_read_from_python_2_as_well():
    text = "import os, torch.nn as nn\nprint 'import x'\n  from a import (b, c)\nfrom .. import d\n"
    assert list(imported_modules(text)) == ["os", "torch.nn", "a", "a.b", "a.c", "..", "..d"]


def test_a_spec_that_is_refused_anyway_is_told_of_crlf_too(project):
    project.write("a.sh", b"ls\r\n")
    unknown, crlf = project.problems("image: a\ncode: .\ncommand: bash a.sh\ngpu: 1")
    assert unknown.key == "gpu" and "CRLF" in crlf.message
