"""`export` and `import`: the same run on another machine, and nothing else."""

import gzip
import json
import shutil
from contextlib import nullcontext

import pytest

from contrun.repro.imported_history import adopt
from contrun.repro.masking import Masker
from contrun.runtime.docker.images.recorded_image import refuse_names
from contrun.spec.model import Build
from contrun.spec.secret_names import likely_secret
from contrun.store.home import Home
from contrun.store.state import RunState
from tests.rig.engine import Engine
from tests.rig.images import BUSYBOX
from tests.rig.system import REPO
from tests.views.month import store

SECRET = "wandb-3f9a1c77e2b04d58"
COUNTER = """
    for state in $STATES; do
        n=$(cat $state/count 2>/dev/null || echo 0)
        echo "$state from $n"
        mkdir -p $state; echo $((n + 1)) > $state/count
    done
    test $n -gt 0 || { echo waiting; sleep 600; }
"""


def exported(contrun, run, *flags):
    path = contrun.root / "run.tar.gz"
    said = contrun("export", run, "-o", path, *flags).stderr
    return path, said


def imported(contrun, path, *flags):
    done = contrun("import", path, *flags)
    return done.stdout.strip(), done.stderr


@pytest.fixture
def elsewhere(make_contrun, cleanup):
    """Another state folder, on an engine that has no image at all."""
    return make_contrun(cleanup.enter_context(Engine.create()))


@pytest.mark.wide
def test_a_tensorflow_run_reruns_bit_for_bit_on_an_empty_engine(contrun, tf14_image, elsewhere):
    shutil.copytree(REPO / "specs/tf14-gan", contrun.project / "gan")
    shutil.copytree(REPO / "images/tf1.4-cpu", contrun.project / "image")
    keys = {"build": "image", "code": "gan", "command": "python train.py", "env": {"STEPS": 200}}
    run = contrun.up(checkpoint={"paths": ["model"]}, **keys)
    contrun.wait(run)
    weights = (contrun.path(run) / "model/gan-200.data-00000-of-00001").read_bytes()
    path = contrun.root / "run.tar"
    contrun("export", run, "-o", path, "--with-image")
    for folder in ("gan", "image"):
        shutil.rmtree(contrun.project / folder)

    assert elsewhere.engine.client.images.list() == []
    copy, _ = imported(elsewhere, path)
    assert elsewhere.engine.client.images.list() == [] and elsewhere.processes() == []
    assert elsewhere.logs(copy) == contrun.logs(run)

    new = elsewhere("rerun", copy).stdout.strip()
    elsewhere.wait(new)
    assert "restored" not in elsewhere.logs(new)
    assert (elsewhere.path(new) / "model/gan-200.data-00000-of-00001").read_bytes() == weights
    assert elsewhere.json("diff", copy, new, "--json")["differences"] == []


def test_a_secret_is_in_no_archive_image_record_or_inspect(contrun):
    contrun.env |= {"WANDB_API_KEY": SECRET, "UNRELATED": "the-submitters-own"}
    contrun.write("src/.env", f"WANDB_API_KEY={SECRET}\n")
    run = contrun.up(
        image=BUSYBOX,
        code="src",
        secrets=["WANDB_API_KEY"],
        setup='echo "installing with $WANDB_API_KEY"; test -n "$WANDB_API_KEY"',
        command='mkdir out; touch /inside; echo "key $WANDB_API_KEY" | tee out/config.txt; sleep 600',
        checkpoint={"paths": ["out"], "commit": True, "every": "2s"},
    )
    contrun.wait_for_log(run, SECRET)
    api = contrun.engine.client.api
    inspected = api.inspect_container(contrun.inspect(run)["attempts"][0]["container"])
    assert SECRET not in json.dumps(inspected)
    contrun("stop", run)
    images = api.images(quiet=True, filters={"label": f"contrun.home={contrun.home}"})
    assert len(images) >= 2
    for image in images:
        assert SECRET not in json.dumps([api.inspect_image(image), api.history(image)])
        assert SECRET.encode() not in b"".join(api.get_image(image))

    holders = [
        one for one in contrun.home.rglob("*") if one.is_file() and SECRET.encode() in one.read_bytes()
    ]
    # Beside the one private file, only what the job and its author wrote themselves.
    assert {one.name for one in holders} <= {"private.json", "output.log", "config.txt", ".env"}

    path, said = exported(contrun, run, "--with-image")
    content = gzip.decompress(path.read_bytes())
    fingerprint = Home(contrun.home).run(run).record.fingerprint
    for text in (SECRET, "the-submitters-own", fingerprint):
        assert text.encode() not in content
    assert "code/.env holds $WANDB_API_KEY" in said


def test_a_secret_that_cannot_be_masked_is_refused(contrun):
    contrun.env["KEY"] = SECRET
    spec = contrun.spec(image=BUSYBOX, secrets=["KEY"], setup="echo $KEY > /login", command="true")
    said = contrun("up", spec, code=1).stderr
    assert "stored the secret KEY in /login" in said and SECRET not in said

    for file, keys in (
        ("out/args.dat", {"runtime": "host", "checkpoint": {"paths": ["out"]}}),
        ("/args.dat", {"image": BUSYBOX, "checkpoint": {"commit": True}}),
    ):
        run = contrun.up(command=f"mkdir out; printf '\\0%s' $KEY > {file}", secrets=["KEY"], **keys)
        contrun.wait(run)
        assert "can't be masked" in contrun("export", run, "-o", "run.tgz", code=1).stderr
        assert [one.name for one in contrun.project.iterdir()] == ["job.yaml"]
    assert SECRET.encode() not in gzip.decompress(exported(contrun, run, "--no-checkpoint")[0].read_bytes())


def test_a_token_in_env_becomes_a_secret_and_plain_words_stay(host_contrun, make_contrun):
    token = "hf_0123456789abcdefgh"
    model, cache = "resnet50_imagenet_v2", "3f9a1c77e2b04d58"
    host_contrun.env["DECLARED"] = SECRET
    host_contrun.write("src/job.sh", f"test $MODEL_KEY = {model} && echo $HF_TOKEN validation_loss\n")
    host_contrun.write("src/notes", f"{cache} {SECRET}\n")
    env = {"HF_TOKEN": token, "METRIC_KEY": "validation_loss", "MODEL_KEY": model, "CACHE_KEY": cache}
    run = host_contrun.up(code="src", command="sh job.sh", env=env, secrets=["DECLARED"])
    host_contrun.wait(run)
    path, said = exported(host_contrun, run)
    assert "stars there. If that is no secret, add --keep CACHE_KEY\n" in said
    assert said.count("$MODEL_KEY, which is packed as it is") == 1
    assert cache.encode() not in gzip.decompress(path.read_bytes())
    assert "one of `secrets`" in host_contrun("export", run, "--keep", "DECLARED", code=2).stderr
    path, said = exported(host_contrun, run, "--keep", "CACHE_KEY")
    content = gzip.decompress(path.read_bytes()).decode(errors="replace")
    assert "env.HF_TOKEN looks like a secret" in said and "CACHE_KEY" not in said
    assert f"{cache} ****" in content and token not in content and SECRET not in content

    other = make_contrun()
    other.env["DECLARED"] = "theirs"
    copy, said = imported(other, path)
    assert "the variable HF_TOKEN of your shell" in said and "in no container" in said
    assert "HF_TOKEN is not set" in other("rerun", copy, code=2).stderr
    assert other("rerun", copy, "-f", env={"HF_TOKEN": "mine"}).stdout.endswith("mine validation_loss\n")


def test_a_token_among_the_build_arguments_is_in_no_archive_or_report(host_contrun):
    build = Build("/image", args={"HF_TOKEN": "hf_0123456789abcdefgh$x"})
    (run,) = store(Home(host_contrun.home), "job", build=build)
    path, said = exported(host_contrun, run.id)
    assert "the spec holds $HF_TOKEN" in said and b"hf_0123" not in gzip.decompress(path.read_bytes())
    host_contrun("report", run.id, "-o", "report.html")
    report = (host_contrun.project / "report.html").read_text()
    assert "$HF_TOKEN" in report and "hf_0123" not in report


@pytest.mark.parametrize(
    "name, value, likely",
    [
        ("MODEL_KEY", "resnet50_imagenet_v2", False),
        ("MODEL_KEY", "ResNet50_Weights.IMAGENET1K_V2", False),
        ("S3_KEY", "datasets/imagenet2012/train-00001.tar", False),
        ("PAD_TOKEN", "<|reserved_special_token_0|>", False),
        ("SECOND_PASS", "rescoring_4gram_lm", False),
        ("DB_PASSWORD", "correct_horse_battery_9", True),
        ("GITLAB_TOKEN", "glpat-abcdefgh-ijklmno_1", True),
        ("WANDB_KEY", "3f9a1c77e2b04d583f9a1c77", True),
        ("NEPTUNE_KEY", "550e8400-e29b-41d4-a716-446655440000", True),
        ("MAPS_KEY", "xKq-Zr7TbWm_pLs9QaVc", True),
    ],
)
def test_only_a_firm_guess_changes_files(name, value, likely):
    assert likely_secret(name, value) == likely


def test_masking_reaches_across_blocks_and_keeps_every_offset():
    text = b"x" * 900 + b"a hunter2222 https://me:pw@host/ https://me:$PW@host/ hunter2222"
    for size in (1, 7, 905, 2000):
        blocks = (text[start : start + size] for start in range(0, len(text), size))
        masked = b"".join(Masker({"hunter2222": "$KEY"}, urls=True).stream(blocks))
        assert masked == text.replace(b"hunter2222", b"*" * 10).replace(b":pw@", b":**@")


@pytest.mark.parametrize(
    "states, checkpoint",
    [
        (["state", "/state"], {"paths": ["state"], "commit": True}),
        pytest.param(["state"], {"paths": ["state"]}, marks=pytest.mark.wide),
        pytest.param(["/state"], {"commit": True}, marks=pytest.mark.wide),
    ],
    ids=["both", "paths", "commit"],
)
def test_an_imported_run_resumes_and_reruns_on_an_empty_engine(contrun, elsewhere, states, checkpoint):
    contrun.write("src/count.sh", COUNTER)
    contrun.write("src/state/count", "0\n")
    keys = {"code": "src", "command": "sh count.sh", "env": {"STATES": " ".join(states)}}
    run = contrun.up(image=BUSYBOX, setup="touch /installed", checkpoint=checkpoint, **keys)
    first = contrun.wait_for_log(run, "waiting\n")
    assert first == "".join(f"{state} from 0\n" for state in states) + "waiting\n"
    contrun("stop", run)
    copy, said = imported(elsewhere, exported(contrun, run, "--with-image")[0])
    assert elsewhere.engine.client.images.list() == [] and elsewhere.processes() == []
    assert f"`contrun resume {copy}` goes on from checkpoint" in said
    assert elsewhere.inspect(copy)["state"] == "stopped"
    elsewhere("resume", copy)
    assert elsewhere.wait(copy)["attempts"][1]["resumed_from"].startswith("c")
    assert elsewhere.logs(copy) == first + "".join(f"{state} from 1\n" for state in states)

    new = elsewhere("rerun", copy).stdout.strip()
    assert elsewhere.wait_for_log(new, "waiting\n") == first
    assert {one["section"] for one in elsewhere.json("diff", copy, new, "--json")["differences"]} == {
        "result"
    }


def test_the_copy_of_an_active_run_never_reaches_the_original(contrun):
    contrun.write("data/x", "")
    run = contrun.up(
        image=BUSYBOX, command="echo begun; sleep 600", volumes=["./data:/data:ro"], ports=["80"]
    )
    contrun.wait_for_state(run, "running")
    copy, said = imported(contrun, exported(contrun, run)[0], "--name", "copy")
    assert f"{contrun.project}/data as /data (read-only)" in said
    record = contrun.inspect(copy)
    assert record["state"] == "stopped" and record["attempts"][0]["container"] is None
    assert "still active" in contrun("why", copy).stdout
    contrun("stop", copy, code=None)
    contrun("rm", copy, "-y")
    assert contrun.inspect(run)["state"] == "running" and contrun.containers()[0]["State"] == "running"


def test_a_capped_log_and_live_code_travel_through_a_pipe(host_contrun, make_contrun):
    contrun, other = host_contrun, make_contrun()
    contrun.write("job.sh", "seq 1500000\n")
    keys = {"code": {"path": ".", "live": True}, "resources": {"log": "1MB"}}
    run = contrun.up(command="sh job.sh", **keys)
    contrun.wait(run)
    assert (contrun.home / f"runs/{run}/attempts/1/gap.json").exists()
    packed = contrun("export", run, "-o", "-", text=False)
    assert "packed as it is now" in packed.stderr and len(gzip.decompress(packed.stdout)) < 4 << 20
    copy = other("import", "-", input=packed.stdout).stdout.strip()
    assert other.logs(copy, "-t") == contrun.logs(run, "-t")
    assert (other.path(copy) / "job.sh").exists() and other.path(copy).is_relative_to(other.home)


def test_imported_advice_names_the_new_run():
    advice = ["After a fix: contrun resume old1 --code", "The results are in `contrun path old1`. More."]
    outcome = {"cause": "hang", "summary": "hung", "advice": advice, "lines": ["contrun logs old1"]}
    events = [
        {"event": "attempt", "number": 1, "host": "lab", "gpus": [], "image": None, "resumed_from": None},
        {"event": "ended", "number": 1, "ended": 1, "seconds": 1, "exit_code": 1, "outcome": outcome},
        {"event": "state", "state": "failed", "reason": "no room\n  fix: `contrun resume old1`"},
    ]
    state = RunState.replay(adopt([{**one, "at": 1} for one in events], None, 2, "old1", "new2"))
    assert state.last.outcome.advice == (
        "After a fix: contrun resume new2 --code",
        "Its files were not in the archive; `contrun rerun new2` makes them again. More.",
    )
    assert state.reason.endswith("resume new2`") and state.last.outcome.lines == ("contrun logs old1",)


def test_an_image_that_would_take_a_tag_is_refused(contrun, tmp_path):
    for reference, named in ((BUSYBOX, True), (contrun.engine.client.images.get(BUSYBOX).id, False)):
        saved = tmp_path / "image.tar"
        saved.write_bytes(b"".join(contrun.engine.client.api.get_image(reference)))
        with pytest.raises(ValueError, match="carries a tag") if named else nullcontext():
            refuse_names(saved)
