# A GAN on TensorFlow 1.4 and one GPU. contrun prefers a card that CUDA 8 supports (up to Pascal), and
# warns before it starts on a newer one. For those: --set build=images/tf1.15-ampere
build: ../images/tf1.4-gpu
code: tf14-gan
command: python train.py
gpus: 1
env:
  STEPS: 20000
  SAVE_EVERY: 1000
resources:
  memory: 8GB
watchdog:
  progress: 'step (\d+)'
checkpoint:
  every: 5m
  paths: [model]
