# Kaldi on four cards of a larger machine, never on card 0, which drives the display.
build: ../images/kaldi
command: mini-librispeech  # a short script, in ../images/kaldi/
gpus:
  count: 4
  exclude: [0]  # an index or a UUID, as `contrun gpus` lists them
  compute_mode: exclusive
resources:
  cpus: 16
  memory: 64GB
env:
  KALDI_JOBS: 16  # how many jobs may run at once on the CPU
checkpoint:
  paths: [exp/chain_online_cmn/tdnn1k_sp]
  exclude: [egs]  # large, and made from the data
resume:
  # Iteration N starts from N.mdl. It also needs the rest of the work folder, which no checkpoint holds.
  when: exp/chain_online_cmn/tdnn1k_sp/[0-9]*.mdl
  command: mini-librispeech "$CONTRUN_RESUME_FROM"
