"""Specs and env files as editors save them, and files that aren't specs."""

import codecs

import pytest

SPEC = "image: python:3.12\nenv:\n  WHO: Zoë\ncommand: |\n  cd src\n  python a.py \\\n    --fast\n"

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "crcrlf": lambda text: text.replace("\n", "\r\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-bare": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_spec_reads_the_same_however_it_was_saved(project, save):
    (spec,) = project.plan(save(SPEC)).specs
    assert (spec.env, spec.command) == ({"WHO": "Zoë"}, "cd src\npython a.py \\\n  --fast\n")
    assert project.problems(save(SPEC + "gpu: 1\n"))[0].place.line == 8


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_an_env_file_reads_the_same_however_it_was_saved(project, save):
    project.write(".env", save("A=1\nWHO='Zoë\nM'\n"))
    assert project.spec("env_file: .env").env == {"A": "1", "WHO": "Zoë\nM"}


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (SPEC.encode("cp1252"), 3, "save the file as UTF-8"),
        (b"image: a\n\0\0\0", 2, "NUL"),
        ("image: a\ncommand: \x1b[A", 2, "\\x1b"),
        ("image: a\nenv:\n\tA: 1", 3, "not tabs"),
        ("image: a\ncommand: echo a: b", 2, "put quotes around the whole value"),
        ('image: a\ncommand: "a.sh" --fast', 2, "one pair of quotes"),
        ('image: a\nwatchdog: {progress: "step (\\d+)"}', 2, "single quotes"),
        ("image: a\ncommand: 'ls\ngpus: 1\n", 2, "close the quote"),
        ("image: a\nvolumes: [${DATA}:/data]", 2, '["${DATA}:/data"]'),
        ("image: a\nvolumes: [a:/a\ngpus: 1\n", 2, "close the bracket"),
        ("image: a\ncheckpoint:\n  exclude: *.log", 3, "starts with *"),
        ("image: a\ncheckpoint:\n  exclude: *log", 3, "starts with *"),
        ("image: a\ngpus:1\ncommand: ls", 2, "space after the colon"),
        ("image: a\n<<<<<<< HEAD\ngpus: 1", 2, "git merge"),
        ("env:\n  A: 1\n B: 2", 3, "line each key up"),
        ("image: a\ncommand: !!python/name:os.getcwd x", 2, "tag"),
        ("image: a\ncommand: ls\nenv: {A: 1,\n  A: 2}", 4, "on line 3 and on line 4"),
        ("name:\u00a0a\nimage: tensorflow", 1, "'\\xa0' only looks like a space"),
        ("name: a\n  image: tensorflow", 2, "line each key up"),
        ("```yaml\nimage: a\n```", 1, "Markdown"),
        ("x-a: &a [*a]", 1, "no finished anchor"),
    ],
)
def test_a_file_that_is_not_yaml(project, text, line, said):
    (problem,) = project.problems(text)
    assert problem.place.line == line
    assert said in str(problem)


def laughs(first, step):
    return f"x-0: &0 {first}\n" + "".join(
        f"x-{n}: &{n} {step.replace('@', f'*{n - 1}')}\n" for n in range(1, 30)
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# " + "x" * (1 << 20), "over 1 MB"),
        (laughs("a", "[@, @, @, @, @, @, @, @, @]"), "expands to over"),
        (laughs("{a: b}", "{<<: [@, @, @], a: @, b: @, c: @}"), "expands to over"),
        (laughs("x" * 500_000, "[@, @]"), "expands to over"),
        (laughs("a", "[[[@]]]"), "levels deep"),
        ("a: " + "[" * 500_000, "levels deep"),
        ("a: " + "{a: " * 100_000, "levels deep"),
        ("- " * 100_000, "levels deep"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bomb_is_refused(project, text, said):
    assert said in project.problems(text)[-1].message


@pytest.mark.parametrize("line", ["key{}: 1\n", "key: {}\n"])
def test_a_file_of_nothing_but_mistakes_is_cut_short(project, line):
    assert len(project.problems("".join(map(line.format, range(5000))))) == 100


def test_the_forms_of_an_env_file(project, monkeypatch):
    monkeypatch.setenv("DATA", "/corpus")
    monkeypatch.setenv("TOKEN", "s3cret")
    project.write(
        "a.env",
        r"""
        # a comment
        PLAIN=1e-4
          export SPACED = two words  # a note

        HASH=a#b
        EMPTY=
        NOTED= # nothing
        SINGLE='$PLAIN\n # "'
        DOUBLE="$PLAIN\t\"\$x\" \d" # a note
        LINES="a
        b"
        REFERS=${DATA}/x:${UNSET:-${PLAIN}}:$$:5$
        COLON: yes
        model.lr=a=b
        TOKEN
        UNSET
        OVER=first
        OURS=file
        """,
    )
    project.write("b.env", "OVER=$OVER, second")
    spec = project.spec("env_file: [a.env, b.env]\nenv: {OURS: spec}")
    assert spec.env == {
        "PLAIN": "1e-4",
        "SPACED": "two words",
        "HASH": "a#b",
        "EMPTY": "",
        "NOTED": "",
        "SINGLE": '$PLAIN\\n # "',
        "DOUBLE": '1e-4\t"$x" \\d',
        "LINES": "a\nb",
        "REFERS": "/corpus/x:1e-4:$:5$",
        "COLON": "yes",
        "model.lr": "a=b",
        "OVER": "first, second",
        "OURS": "spec",
    }
    assert spec.secrets == ("TOKEN",)


def test_every_bad_line_of_an_env_file_is_named(project):
    project.write(".env", "A='1\n2'\nnot a line\nB=$UNSET\nC='a' b\nCUDA_VISIBLE_DEVICES=1\nD=\"open\n")
    problems = project.problems("image: a\ncommand: ls\nenv_file: .env")
    assert [str(one.place) for one in problems] == [".env:3", ".env:4", ".env:5", ".env:6", ".env:7"]


def test_an_env_file_cannot_carry_a_secret_into_the_spec(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    project.write(".env", "TOKEN=s3cret\nA=1")
    assert project.spec("env_file: .env\nsecrets: [TOKEN]").env == {"A": "1"}
    for text in ("URL=db://$TOKEN", "TOKEN=s3cret\nURL=db://$TOKEN"):
        project.write(".env", text)
        assert "TOKEN is a secret" in project.problem("env_file: .env\nsecrets: [TOKEN]")


def test_an_env_file_that_doubles_its_values_is_stopped(project):
    project.write(".env", "A=xxxxxxxx\n" + "A=$A$A\n" * 60 + "B=" + "$A" * 100_000)
    assert all("too long" in one.message for one in project.problems("image: a\ncommand: ls\nenv_file: .env"))
