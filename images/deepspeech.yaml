# DeepSpeech 0.9.3 on one GPU.
build: image
# This trains on the one sentence that the image holds. For your own data, add a volume such as
# ~/corpus:/data:ro, and name its CSV files here.
command: >-
  python /DeepSpeech/DeepSpeech.py
  --alphabet_config_path /DeepSpeech/data/alphabet.txt
  --train_files /DeepSpeech/data/ldc93s1/ldc93s1.csv
  --test_files /DeepSpeech/data/ldc93s1/ldc93s1.csv
  --n_hidden 100 --epochs 200
  --checkpoint_dir checkpoints --summary_dir summaries --export_dir model
gpus: 1
# DeepSpeech loads its last save by itself, but counts --epochs from there.
checkpoint:
  paths: [checkpoints]
