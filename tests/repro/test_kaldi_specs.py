"""The Kaldi specs and their image's scripts, on a stand-in that is as fussy as mini_librispeech."""

import os
import shutil
import subprocess

import pytest

from tests.checkpoint.saves import SAVES, write
from tests.rig.images import PYTHON
from tests.rig.system import REPO

NETWORK = "exp/chain_online_cmn/tdnn1k_sp"
RECIPE = {
    "path.sh": "export KALDI_ROOT=`pwd`/../../..\nexport PATH=$PWD/utils:$PATH\n",
    "cmd.sh": 'export train_cmd="queue.pl --mem 2G"\n',
    "run.sh": """. ./cmd.sh; . ./path.sh; set -euo pipefail
$train_cmd gmm from $KALDI_ROOT
mkdir -p data exp
if [ 0 -le 9 ]; then
  local/chain2/run_tdnn.sh
fi
""",
    "local/chain2/run_tdnn.sh": "#!/bin/bash\nexit 9\n",
    "local/chain/tuning/run_tdnn_1k.sh": f"""#!/bin/bash
. ./cmd.sh; . ./path.sh; set -euo pipefail
stage=0 train_stage=-10 remove_egs=true
while [ $# -gt 0 ]; do name=${{1#--}}; declare "${{name//-/_}}=$2"; shift 2; done
if [ $stage -le 12 ]; then
  mkdir data/train_clean_5_sp data/lang_chain exp/chain_online_cmn/tree_sp
  echo prepared
  [ "${{DIE:-}}" != early ] || kill -9 $$
fi
if [ $stage -le 14 ]; then
  $train_cmd --gpu 1 train from $train_stage, remove $remove_egs, --use-gpu=true on $NVIDIA_VISIBLE_DEVICES
  if [ $train_stage -lt 0 ]; then
    for n in 9 10 11; do cp $KALDI_ROOT/1.mdl {NETWORK}/$n.mdl; done
    head -c 600 $KALDI_ROOT/1.mdl > {NETWORK}/12.mdl
    kill -9 $$
  fi
  cp $KALDI_ROOT/1.mdl {NETWORK}/final.mdl
fi
echo decoded
""",
}
# It tells of any job that has the card at the same time as another.
RUN_PL = """#!/bin/bash
echo "$*"
[[ $* != *--gpu* ]] || { mkdir card || echo crowded; sleep 0.1; rmdir card; }
"""


def make_kaldi(folder):
    recipe = folder / "kaldi/egs/mini_librispeech/s5"
    write(recipe, RECIPE | {"../../wsj/utils/run.pl": RUN_PL})
    (recipe / "utils").symlink_to("../../wsj/utils")
    (recipe / "local/chain/run_tdnn.sh").symlink_to("tuning/run_tdnn_1k.sh")
    shutil.copy(SAVES / "kaldi/1.mdl", folder / "kaldi")
    dockerfile = (REPO / "images/kaldi/Dockerfile").read_text().splitlines()
    (folder / "bin").mkdir()
    for name in next(line for line in dockerfile if line.startswith("COPY")).split()[1:-1]:
        shutil.copy(REPO / "images/kaldi" / name, folder / "bin")
    subprocess.run(["chmod", "-R", "755", folder / "kaldi", folder / "bin"], check=True)


@pytest.fixture
def shell(tmp_path):
    make_kaldi(tmp_path)
    (tmp_path / "job").mkdir()
    env = {"PATH": f"{tmp_path}/bin:{os.defpath}", "KALDI_ROOT": f"{tmp_path}/kaldi"}
    env["NVIDIA_VISIBLE_DEVICES"] = "GPU-1"
    keys = {"cwd": tmp_path / "job", "env": env, "stdout": subprocess.PIPE, "text": True}
    return lambda line: subprocess.run(["bash", "-c", line], **keys).stdout.splitlines()


def test_each_attempt_goes_on_where_the_last_one_was_cut_off(shell, tmp_path):
    train = "--mem 2G --gpu 1 train from {}, remove false, --use-gpu=wait on GPU-1"
    gmm = f"--max-jobs-run 3 --mem 2G gmm from {tmp_path}/kaldi"
    assert shell("KALDI_JOBS=3 DIE=early mini-librispeech") == [gmm, "prepared"]
    assert shell("mini-librispeech") == ["prepared", train.format(-10)]
    assert shell(f"mini-librispeech {NETWORK}/11.mdl") == [train.format(11), "decoded"]
    assert shell(f"mini-librispeech {NETWORK}/11.mdl") == ["decoded"]


def test_training_jobs_take_turns_on_a_single_card(shell):
    start = "kaldi-recipe mini_librispeech/s5; . ./cmd.sh; . ./path.sh"
    assert shell(f"{start}; for n in 1 2 3; do $train_cmd --gpu 1 & done; wait") == ["--mem 2G --gpu 1"] * 3


@pytest.mark.parametrize(
    "name, cards",
    [
        pytest.param("images/kaldi", (0,), marks=pytest.mark.wide),
        pytest.param("specs/kaldi-2gpu", (0, 1), marks=pytest.mark.wide),
        ("specs/kaldi-4gpu", (1, 2, 3, 4)),
    ],
)
def test_a_spec_goes_on_at_its_last_whole_model(nvml, contrun, name, cards):
    nvml.reset(5, compute_mode="exclusive" if len(cards) > 1 else "default")
    here = contrun.project
    make_kaldi(here)
    flags = ["build=null", f"image={PYTHON}", "resources=null", "code=null", "resume.delay=0s"]
    flags += [f"volumes=[{here}/kaldi:/opt/kaldi:ro, {here}/bin:/usr/local/bin:ro]"]
    run = contrun.up(REPO / f"{name}.yaml", *(f"--set={flag}" for flag in flags))
    contrun.wait(run)
    *_, trained, last = contrun.logs(run).splitlines()
    started, _, uuids = trained.partition(" on ")
    assert (started, last) == ("--mem 2G --gpu 1 train from 11, remove false, --use-gpu=wait", "decoded")
    assert set(uuids.split(",")) == {nvml.uuids[card] for card in cards}
