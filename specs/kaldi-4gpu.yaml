# Kaldi on four cards of a larger machine, never on card 0, which drives the display.
build: ../images/kaldi
command: |
  set -e
  kaldi-recipe mini_librispeech/s5
  sed '/run_tdnn/d' run.sh > gmm.sh
  bash gmm.sh  # downloads the corpus, and trains the GMMs on the CPU
  local/chain/run_tdnn.sh --remove-egs false
gpus:
  count: 4
  exclude: [0]  # an index or a UUID, as `contrun gpus` lists them
  compute_mode: exclusive
resources:
  cpus: 16
  memory: 64GB
checkpoint:
  paths: [exp/chain_online_cmn/tdnn1k_sp]
  exclude: [egs]  # large, and made from the data
resume:
  # Iteration N starts from N.mdl, and stage 14 is the network's training.
  when: exp/chain_online_cmn/tdnn1k_sp/[0-9]*.mdl
  command: >-
    local/chain/run_tdnn.sh --remove-egs false --stage 14
    --train-stage "$(basename "$CONTRUN_RESUME_FROM" .mdl)"
