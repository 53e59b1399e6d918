"""The images and specs that ship with contrun, and old images on new cards."""

import pytest

from contrun.spec.load import load_file
from contrun.spec.templates import SHIPPED, template_files
from tests.rig.images import BUSYBOX, PYTHON, cuda_image
from tests.rig.system import REPO

AMPERE = {"name": "NVIDIA GeForce RTX 3090", "capability": (8, 6)}


@pytest.mark.parametrize("path", sorted((REPO / "specs").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_example_is_valid_short_and_commented(path):
    plan = load_file(path)
    lines = path.read_text().splitlines()
    assert plan.specs and not plan.warnings and lines[0].startswith("#") and len(lines) < 30


@pytest.mark.parametrize("shipped", SHIPPED, ids=lambda one: one.name)
def test_each_template_is_a_valid_project(shipped, tmp_path):
    for name, text in template_files(shipped.name).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    plan = load_file(tmp_path / "contrun.yaml")
    assert not plan.warnings and plan.specs[0].gpus.wanted == bool(shipped.cuda)
    assert f"ARG BASE={shipped.base}\nFROM ${{BASE}}" in (tmp_path / "image/Dockerfile").read_text()


def test_images_lists_every_folder_also_when_installed_from_a_wheel(make_contrun, users):
    contrun = make_contrun(user=users[0])
    listed = {one["name"] for one in contrun.json("images", "--json")}
    assert listed == {path.parent.name for path in (REPO / "images").glob("*/Dockerfile")}
    assert "tensorflow/tensorflow:1.4.0-gpu" in contrun("images").stdout
    assert "tf1.15-ampere" in contrun("init", "--template", "tf9", code=2).stderr
    contrun("init", "--template", "kaldi")
    contrun("validate", "contrun.yaml")


def test_the_tensorflow_template_runs_as_written(contrun, tf14_image):
    contrun("init", "--template", "tf1.4-cpu")
    assert "TensorFlow 1.4.0 gives [[6.]]" in contrun("up", "contrun.yaml", "-f").stdout


@pytest.mark.wide
def test_the_sweep_trains(contrun, torch_keys):
    keys = torch_keys(STEPS="250")
    flags = ["build=null", f"image={PYTHON}", "gpus=0", f"volumes=[{keys['volumes'][0]}]"]
    flags += [f"env.{name}={value}" for name, value in keys["env"].items()]
    flags += ["matrix.LR=[1e-2]", "matrix.SEED=[1]"]
    run = contrun.up(REPO / "specs/pytorch-sweep.yaml", *(f"--set={flag}" for flag in flags))
    contrun.wait(run)
    assert float(contrun.logs(run).split()[-1]) < 0.2


@pytest.mark.wide
@pytest.mark.slow
def test_the_leaking_learner_is_restarted_ahead_of_every_kill(contrun):
    run = contrun.up(REPO / "specs/rl-leak.yaml", f"--set=image={PYTHON}", "--set=env.EPISODES=700")
    contrun.wait_for(run, lambda record: len(record["attempts"]) > 1, "a restart", timeout=300)
    causes = [attempt["cause"] for attempt in contrun.wait(run)["attempts"]]
    assert set(causes[:-1]) == {"recycled"}
    episodes = [int(line.split()[1]) for line in contrun.logs(run).splitlines() if line.startswith("episode")]
    assert episodes == sorted(set(episodes)) and episodes[-1] == 700


def test_an_old_image_gets_a_native_card_and_then_a_warning_and_a_lasting_cache(nvml, contrun):
    nvml.reset(2)
    nvml.set(0, **AMPERE)
    keys = {"image": cuda_image(contrun, "8.0.61"), "gpus": 1}
    command = 'ls "$CUDA_CACHE_PATH"; touch "$CUDA_CACHE_PATH/compiled"'
    done = contrun("up", contrun.spec(command=command, **keys), "-f")
    assert contrun.inspect("job")["attempts"][0]["gpus"] == [nvml.uuids[1]] and "JIT" not in done.stderr

    nvml.set(1, **AMPERE)
    done = contrun("up", "job.yaml", "-f")
    assert all(words in done.stderr for words in ("JIT", "30 minutes", "can be wrong", "tf1.15-ampere"))
    assert done.stdout.endswith("compiled\n")

    for card in (0, 1):
        nvml.occupy(card)
    said = contrun("up", "job.yaml").stderr
    assert "is queued" in said and "JIT" in said


def test_an_image_that_cannot_work_is_refused_unless_the_spec_insists(nvml, contrun):
    nvml.reset(1, cuda="11.4")
    spec = contrun.spec(image=cuda_image(contrun, "12.1.0"), gpus=1, command="echo ran")
    said = contrun("up", spec, code=1).stderr
    assert "the driver runs CUDA 11.4 at most" in said and "gpus.allow_unsupported" in said
    assert contrun("up", spec, "-f", "--set", "gpus.allow_unsupported=true").stdout.endswith("ran\n")


def test_the_check_sees_the_cuda_of_a_build_and_of_a_setup(nvml, contrun):
    nvml.reset(1, capability=(3, 7))
    contrun.write("image/Dockerfile", f"FROM {BUSYBOX}\nENV CUDA_VERSION=12.1.0\n")
    said = contrun("up", contrun.spec(build="image", setup="true", gpus=1, command="true"), code=1).stderr
    assert "CUDA 12.1 no longer runs on" in said
