# Kaldi on two cards in exclusive mode. After a crash it goes on at its last iteration.
build: ../images/kaldi
command: mini-librispeech  # a short script, in ../images/kaldi/
gpus:
  count: 2
  # Kaldi's jobs spread over the cards only if each card takes one process. contrun picks cards in that
  # mode, and never sets it: an administrator does, with `nvidia-smi -c EXCLUSIVE_PROCESS`.
  compute_mode: exclusive
checkpoint:
  paths: [exp/chain_online_cmn/tdnn1k_sp]
  exclude: [egs]  # large, and made from the data
resume:
  # Iteration N starts from N.mdl. It also needs the rest of the work folder, which no checkpoint holds.
  when: exp/chain_online_cmn/tdnn1k_sp/[0-9]*.mdl
  command: mini-librispeech "$CONTRUN_RESUME_FROM"
