# A small GAN on TensorFlow 1.4.0 and Python 2.7. It needs no GPU.
# Stop or kill it at any point: resumed, it ends with the same weights.
build: ../images/tf1.4-cpu
code: tf14-gan
command: python train.py
env:
  STEPS: 4000
  SAVE_EVERY: 500
resources:
  cpus: 1
  memory: 2GB
watchdog:
  progress: 'step (\d+)'
checkpoint:
  every: 1m
  paths: [model]
