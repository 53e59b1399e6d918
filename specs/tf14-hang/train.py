"""A GAN that removes echo from a signal, with a bug that hangs it. For TensorFlow 1.4 on Python 2.7.

A thread reads the recordings into a queue. The trainer counts on one batch for each recording, but the
reader skips those that are too short, so it ends early and the trainer waits for ever.
"""

import threading

import numpy as np
import tensorflow as tf
from Queue import Queue

FRAME, BATCH = 32, 64
LENGTHS = [4000] * 14 + [1500] * 11


def read_recordings(batches):
    random = np.random.RandomState(0)
    for length in LENGTHS:
        if length < FRAME * BATCH:
            continue
        dry = np.sin(np.arange(length) * random.uniform(0.1, 0.5))
        wet = dry + 0.6 * np.roll(dry, 7)
        batches.put([signal[: FRAME * BATCH].reshape(BATCH, FRAME) for signal in (wet, dry)])


def network(name, inputs, outputs, reuse=False):
    with tf.variable_scope(name, reuse=reuse):
        return tf.layers.dense(tf.layers.dense(inputs, 64, tf.nn.relu, name="hidden"), outputs, name="last")


def minimise(loss, scope):
    variables = tf.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES, scope)
    return tf.train.AdamOptimizer(1e-2).minimize(loss, var_list=variables)


def train():
    wet, dry = (tf.placeholder(tf.float32, [BATCH, FRAME]) for _ in range(2))
    guess = network("generator", wet, FRAME)
    on_real, on_guess = network("critic", dry, 1), network("critic", guess, 1, reuse=True)
    d_loss = tf.reduce_mean(tf.square(on_real - 1) + tf.square(on_guess))
    g_loss = tf.reduce_mean(tf.square(on_guess - 1)) + tf.reduce_mean(tf.abs(guess - dry))
    updates = [minimise(d_loss, "critic"), minimise(g_loss, "generator")]

    batches = Queue(4)
    threading.Thread(target=read_recordings, args=(batches,)).start()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for iteration in range(1, len(LENGTHS) + 1):
            inputs, targets = batches.get()
            (d, g), _ = session.run([(d_loss, g_loss), updates], {wet: inputs, dry: targets})
            print("iteration %d/%d  d_loss %.3f  g_loss %.3f" % (iteration, len(LENGTHS), d, g))


if __name__ == "__main__":
    train()
