# A PyTorch sweep: six runs, each on the next card that comes free. They share one image and one copy of
# the code, and each has its own work folder. `contrun ps -a` shows how they stand.
build: ../images/pytorch
code: pytorch-sweep
command: python train.py
gpus: 1
matrix:
  LR: [1e-2, 1e-3, 1e-4]
  SEED: [1, 2]
resources:
  memory: 8GB
  time: 1h
checkpoint:
  every: 5m
  paths: [checkpoints]
