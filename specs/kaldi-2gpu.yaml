# Kaldi on two cards in exclusive mode. After a crash it goes on at its last iteration.
build: ../images/kaldi
command: |
  set -e
  kaldi-recipe mini_librispeech/s5
  sed '/run_tdnn/d' run.sh > gmm.sh
  bash gmm.sh  # downloads the corpus, and trains the GMMs on the CPU
  local/chain/run_tdnn.sh --remove-egs false
gpus:
  count: 2
  # Kaldi's jobs spread over the cards only if each card takes one process. contrun picks cards in that
  # mode, and never sets it: an administrator does, with `nvidia-smi -c EXCLUSIVE_PROCESS`.
  compute_mode: exclusive
checkpoint:
  paths: [exp/chain_online_cmn/tdnn1k_sp]
  exclude: [egs]  # large, and made from the data
resume:
  # Iteration N starts from N.mdl, and stage 14 is the network's training.
  when: exp/chain_online_cmn/tdnn1k_sp/[0-9]*.mdl
  command: >-
    local/chain/run_tdnn.sh --remove-egs false --stage 14
    --train-stage "$(basename "$CONTRUN_RESUME_FROM" .mdl)"
