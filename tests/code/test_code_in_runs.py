"""Frozen code, and the fixes for code that can't be frozen, in real runs."""

import re


def test_a_run_gets_the_code_as_submitted(any_contrun):
    any_contrun.write(".gitignore", "data")
    any_contrun.write("data/big", "")
    any_contrun.write("note", "submitted\n")
    any_contrun.write(
        "run.sh", "#!/bin/sh\nuntil [ -e go ]; do sleep .05; done; cat link; ls; echo job >note", 0o755
    )
    (any_contrun.project / "link").symlink_to(any_contrun.project / "note")
    done = any_contrun("up", any_contrun.spec(command="./run.sh", code="."))
    run = done.stdout.strip()
    assert "leaves out data" in done.stderr
    any_contrun.write("note", "edited\n")
    (any_contrun.path(run) / "go").touch()
    any_contrun.wait(run)
    assert any_contrun.logs(run).split() == ["submitted", "go", "job.yaml", "link", "note", "run.sh"]
    assert (any_contrun.project / "note").read_text() == "edited\n"


def test_each_fix_for_a_kaldi_recipe_makes_it_run(any_contrun):
    any_contrun.write("egs/wsj/s5/steps/train.sh", "echo trained")
    any_contrun.write("egs/my/s5/run.sh", "sh steps/train.sh")
    (any_contrun.project / "egs/my/s5/steps").symlink_to("../../wsj/s5/steps")
    spec = any_contrun.spec("egs/my/s5/job", command="sh run.sh")
    start = spec.read_text()
    spec.write_text(start + "code: .\n")
    refusal = any_contrun("up", spec, code=1).stderr
    assert any_contrun.json("ps", "-a", "--json") == []
    volumes, live, workdir = re.findall(r"(?m)^    (.*)$", refusal)
    for lines in (f"code: .\n{volumes}", f"{live}\n{workdir}"):
        spec.write_text(start + lines)
        assert any_contrun("up", spec, "-f").stdout.endswith("trained\n")


def test_an_ordinary_user_hears_which_file_cannot_be_read(make_contrun, users):
    contrun = make_contrun(user=users[0])
    spec = contrun.spec(command="cat sealed/a", code=".")
    contrun.write("sealed/a", "read\n", 0o444).parent.chmod(0o555)
    contrun.write("private.key", "", 0o000)
    assert "private.key" in contrun("up", spec, code=1).stderr
    contrun.write(".contrunignore", "*.key")
    assert contrun("up", spec, "-f").stdout.endswith("read\n")
