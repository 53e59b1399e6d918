"""A run that meets every kind of fault ends with the weights of one that meets none."""

import re
from pathlib import Path

import pytest

from tests.rig import images

JOBS = Path(__file__).parent / "jobs"
FAULTS = "crash@15 hang@25 tear@40 oom@45 wait@55"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.mark.parametrize("framework", [pytest.param("tf14", marks=pytest.mark.wide), "torch"])
def test_the_same_weights_through_every_fault(framework, request, make_engine, make_contrun):
    engine = make_engine()
    if framework == "torch":
        keys = request.getfixturevalue("torch_keys")()
        keys |= {"resume": {"when": "exp/model-*.pt", "delay": "0s"}}
    else:
        keys = {"image": images.TF14, "resume": {"delay": "0s"}}
    engine.load(keys.get("image", images.PYTHON))
    contrun = make_contrun(engine)
    keys |= {
        "command": f"python{'3' * (framework == 'torch')} train_{framework}.py",
        "code": str(JOBS),
        "checkpoint": {"paths": ["exp"], "every": "1s"},
        "resources": {"memory": "768MB"},
        "stop": {"grace": "1s"},
    }
    calm = contrun.up(name="calm", **keys)
    contrun.wait(calm)

    keys["env"] = {**keys.get("env", {}), "FAULTS": FAULTS}
    troubled = contrun.up(name="troubled", watchdog={"patience": "3s"}, **keys)
    contrun.wait_for_log(troubled, "waiting to be ended", timeout=280)
    engine.restart()
    record = contrun.wait(troubled)

    causes = [attempt["cause"] for attempt in record["attempts"]]
    assert causes == ["error", "hang", "error", "oom", "engine_restart", "completed"]
    first_steps = [re.search(r"step (\d+)", contrun.logs(troubled, "--attempt", n))[1] for n in range(1, 7)]
    assert first_steps == ["1", "11", "21", "31", "41", "51"]
    weights = [re.search(r"weights \w{64}", contrun.logs(run))[0] for run in (calm, troubled)]
    assert weights[0] == weights[1]
