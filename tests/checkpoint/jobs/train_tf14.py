"""A deterministic trainer for TensorFlow 1.4, which goes by the Saver's own `checkpoint` pointer."""

import hashlib

import faults
import numpy as np
import tensorflow as tf

tf.set_random_seed(1)
batch = tf.placeholder(tf.float32, [16, 8])
guess = tf.layers.dense(tf.layers.dense(batch, 32, tf.tanh), 1)
loss = tf.reduce_mean(tf.square(guess - tf.reduce_sum(batch, 1, keep_dims=True)))
counter = tf.train.create_global_step()
train = tf.train.AdamOptimizer(0.01).minimize(loss, counter)
saver = tf.train.Saver(max_to_keep=2)
tf.gfile.MakeDirs("exp")

config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
with tf.Session(config=config) as session:
    latest = tf.train.latest_checkpoint("exp")
    if latest:
        saver.restore(session, latest)
    else:
        session.run(tf.global_variables_initializer())
    for step in range(session.run(counter) + 1, 71):
        value, _ = session.run([loss, train], {batch: np.random.RandomState(step).randn(16, 8)})
        print("step {0} loss {1:.4f}".format(step, value))  # noqa: UP030, UP032
        faults.meet(step)
        if step % 10 == 0:
            saver.save(session, "exp/net", global_step=step)
    values = b"".join(one.tobytes() for one in session.run(tf.trainable_variables()))
    print("weights " + hashlib.sha256(values).hexdigest())
