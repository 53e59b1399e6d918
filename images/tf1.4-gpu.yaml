# TensorFlow 1.4 on Python 2.7. For a card newer than Pascal, see the template tf1.15-ampere.
build: image
code: .
# This only shows that TensorFlow works. Put your own command here, such as: python train.py
command: |
  python - <<'END'
  import tensorflow as tf
  with tf.device("/gpu:0"):
      product = tf.matmul([[2.0]], [[3.0]])
  print("TensorFlow %s gives %s" % (tf.__version__, tf.Session().run(product)))
  END
gpus: 1
# setup: pip install -r requirements.txt
# checkpoint:
#   paths: [model]  # where the Saver writes; contrun then resumes the job after a crash or a hang
