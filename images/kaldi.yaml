# Kaldi's mini_librispeech recipe on one GPU. Files of your own beside this spec replace the recipe's.
build: image
command: mini-librispeech  # a short script, in image/
code: .
gpus: 1
checkpoint:
  paths: [exp/chain_online_cmn/tdnn1k_sp]
  exclude: [egs]  # large, and made from the data
resume:
  # Iteration N starts from N.mdl. It also needs the rest of the work folder, which no checkpoint holds.
  when: exp/chain_online_cmn/tdnn1k_sp/[0-9]*.mdl
  command: mini-librispeech "$CONTRUN_RESUME_FROM"
