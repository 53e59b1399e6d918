"""The reader on generated input: no traceback, a faithful round trip, and a JSON Schema that agrees."""

import json
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from contrun.base.records import from_data, to_data
from contrun.spec import reference
from contrun.spec.document import to_document
from contrun.spec.envfile import read_env
from contrun.spec.json_schema import json_schema
from contrun.spec.load import SpecError, load_data, load_file
from contrun.spec.model import Spec
from contrun.spec.schema import SECTIONS, Document

searching = settings(
    max_examples=settings.default.max_examples,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
editor = jsonschema.Draft7Validator(json_schema())

KEYS = sorted({key for section in (Document, *SECTIONS.values()) for key in section.model_fields})
DOTTED = [*Document.model_fields, *(f"{n}.{key}" for n, s in SECTIONS.items() for key in s.model_fields)]
PLAUSIBLE = [
    ".",
    "~",
    "on",
    "off",
    "all",
    "1",
    "0",
    "-1",
    "1s",
    "1GB",
    ".:/a",
    "80:80",
    "A=1",
    "${A}",
    "$",
    "host",
]

odd_text = st.text(st.characters(exclude_categories=()), max_size=8) | st.text(
    "$~{}[]:/.-=0a \\'\"", max_size=8
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(PLAUSIBLE) | odd_text
anything = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS) | odd_text, inner, max_size=3)
    ),
    max_leaves=5,
)

text = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=10)
line = text.map("echo {}".format)
variable = st.from_regex(r"[A-Z][a-z._]{0,4}", fullmatch=True)
switch = st.booleans() | st.sampled_from(["on", "Off", "yes"])
size = st.builds("{:.3f}{}".format, st.floats(6, 4000), st.sampled_from(["m", "GB", " GiB"]))
duration = st.builds("{}m{:.7f}s".format, st.integers(1, 9999), st.floats(0, 60))
count = st.integers(1, 99)
command = line | st.lists(text, max_size=2).map(lambda words: ["run", *words])


def some(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


sound_documents = some(
    {"image": st.sampled_from(["python:3.12", "a.b:5000/c"]), "command": command},
    name=st.sampled_from(["a", "1.10", "no", 7]),
    entrypoint=st.lists(text, max_size=2),
    setup=line | st.lists(line, min_size=1, max_size=2),
    code=st.just(".") | some(path=st.just("~"), live=switch),
    workdir=st.sampled_from(["src", "./a/../b", "/job/x/"]),
    user=st.sampled_from(["root", 0, "1:1"]),
    volumes=st.lists(
        st.sampled_from([".:/a:ro", "~:/job/b", "cache:/c", {"source": "..", "target": "/d:$$"}]),
        unique_by=str,
    ),
    ports=st.lists(st.sampled_from([80, "1:2/udp", "[::]::3", "0.0.0.0:4-5:4-5"]), unique=True),
    env=st.dictionaries(variable, text | st.integers() | st.floats() | st.booleans(), max_size=3),
    gpus=st.integers(0, 9)
    | st.just("all")
    | st.lists(st.integers(0, 9), unique=True, max_size=3)
    | some(count=st.sampled_from([0, 1, "all"]), ids=st.just([0, "GPU-a"]), exclude=st.just(0), memory=size),
    resources=some(
        cpus=st.floats(0.01, 999),
        memory=size,
        shm=size,
        log=size,
        pids=count,
        time=duration,
        ulimits=some(core=st.sampled_from([0, -1, "unlimited", "1:2", {"soft": 1, "hard": "unlimited"}])),
    ),
    stop=some(signal=st.sampled_from(["INT", "SIGUSR1", 15]), grace=duration | st.just("0s")),
    watchdog=switch | some(enabled=switch, patience=duration, silence=duration, nan=switch),
    checkpoint=st.just(False) | some({"paths": st.just(["exp/"])}, every=duration, commit=switch, keep=count),
    resume=switch
    | some(enabled=switch, command=command, when=st.just("exp/*.pt"), max=count, delay=duration),
    matrix=st.dictionaries(variable, st.lists(text | count, min_size=1, max_size=2), max_size=2),
    after=st.just("a") | st.just(["a", "b", "a"]),
    priority=st.integers(-9, 9),
    slurm=switch | some(partition=st.just("gpu"), time=duration, options=st.just(["--x=1 2"])),
)


def with_key(dotted, value):
    section, _, key = dotted.rpartition(".")
    return {"image": "a", "command": "run"} | ({section: {key: value}} if section else {key: value})


def comes_back(spec):
    assert from_data(Spec, json.loads(json.dumps(to_data(spec)))) == spec
    assert load_data(to_document(spec), Path("/")).specs == (spec,)


@searching
@given(sound_documents)
def test_a_sound_spec_loads_passes_the_schema_and_comes_back(project, document):
    editor.validate(document)
    for spec in load_data(document, project.path).specs:
        comes_back(spec)
    editor.validate(to_document(spec))
    assert project.plan(yaml.safe_dump(to_document(spec))).specs == (spec,)


@settings(searching, max_examples=4 * searching.max_examples)
@given(st.sampled_from(DOTTED), anything)
def test_what_the_reader_takes_the_schema_takes(project, dotted, value):
    document = with_key(dotted, value)
    try:
        plan = load_data(document, project.path)
    except SpecError as error:
        assert all(one.message and one.fix for one in error.problems)
        str(error).encode()
    else:
        editor.validate(document)
        comes_back(plan.specs[0])


@pytest.mark.parametrize(
    "document",
    [
        {"image": "a"},
        {"command": "a"},
        *(with_key(dotted, {"unknown": [1]}) for dotted in DOTTED if dotted != "matrix"),
        with_key("environment", {}),
        with_key("runtime", "podman"),
        with_key("resources.memory", 16),
        with_key("resources.time", "48"),
        with_key("resources.pids", 0),
        with_key("gpus", "two"),
        with_key("watchdog", "maybe"),
        with_key("volumes", ["/data"]),
        with_key("name", "a b"),
    ],
)
def test_both_refuse(project, document):
    assert not editor.is_valid(document)
    with pytest.raises(SpecError):
        load_data(document, project.path)


fragments = st.sampled_from(
    [
        *KEYS,
        *PLAUSIBLE,
        *"\n\n\n \t,[]{}'\"#|>?\\\x85\u2028",
        ": ",
        "- ",
        "&a ",
        "*a",
        "<<: ",
        "---\n",
        "!",
        "%",
    ]
)
yaml_soup = st.lists(fragments, max_size=20).map("".join)


@settings(searching, max_examples=3 * searching.max_examples)
@given(st.binary(max_size=30) | yaml_soup.map(str.encode))
def test_no_file_gives_a_traceback(project, data):
    with suppress(SpecError):
        load_file(project.write("job.yaml", data))


@settings(searching, max_examples=2 * searching.max_examples)
@given(
    st.lists(st.builds("{}={}".format, st.sampled_from(DOTTED) | odd_text, yaml_soup | odd_text), max_size=3)
)
def test_no_override_gives_a_traceback(project, overrides):
    with suppress(SpecError):
        project.with_keys("code: .\ngpus: [0]\nenv: [A=1]\nvolumes: [.:/a]", *overrides)


@searching
@given(st.text("Aa=: \t\n#'\"\\${}-é", max_size=30))
def test_each_line_of_any_env_file_is_read_or_reported(text):
    problems = []
    found = read_env(text, "env", {}, problems)
    first = text.partition("\n")[0].strip()
    reported = {one.place.line for one in (*found, *problems)}
    assert (1 in reported) == (first != "" and not first.startswith("#"))


def test_the_schema_is_a_valid_one():
    jsonschema.Draft7Validator.check_schema(json_schema())


def test_the_reference_in_the_docs_is_current():
    page = (Path(__file__).parents[2] / "docs/spec.md").read_text()
    assert page == reference.updated(page), "run: python -m contrun.spec.reference docs/spec.md"
