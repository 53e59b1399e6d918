# A GAN on TensorFlow 1.4 that goes quiet at iteration 14 of 25, without a word in its log.
# contrun ends it and names the line: contrun up specs/tf14-hang.yaml -f; contrun why
build: ../images/tf1.4-cpu
code: tf14-hang
command: python train.py
watchdog:
  patience: 10s   # the default is 2m
