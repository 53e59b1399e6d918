"""A GAN that learns to draw points on a ring. For TensorFlow 1.4 on Python 2.7.

Each batch depends only on the seed and the step, and all other state is in the Saver's files, so training
that is interrupted and restored ends with the very same weights.
"""

from __future__ import division, print_function

import hashlib
import os
import signal
import sys

import numpy as np
import tensorflow as tf

STEPS = int(os.environ.get("STEPS", "4000"))
SAVE_EVERY = int(os.environ.get("SAVE_EVERY", "500"))
LOG_EVERY = int(os.environ.get("LOG_EVERY", "100"))
SEED = int(os.environ.get("SEED", "1"))
RATE = float(os.environ.get("LR", "1e-3"))
MODEL = os.environ.get("MODEL_DIR", "model")
BATCH, NOISE, HIDDEN, RADIUS = 128, 4, 64, 2.0


def batch(step):
    random = np.random.RandomState([SEED, step])
    angle = random.uniform(0, 2 * np.pi, BATCH)
    ring = RADIUS * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return ring + random.normal(0, 0.05, (BATCH, 2)), random.normal(0, 1, (BATCH, NOISE))


def network(name, inputs, outputs, reuse=False):
    with tf.variable_scope(name, reuse=reuse):
        for layer in ("first", "second"):
            inputs = tf.layers.dense(inputs, HIDDEN, tf.nn.leaky_relu, name=layer)
        return tf.layers.dense(inputs, outputs, name="last")


class Gan:
    def __init__(self):
        tf.set_random_seed(SEED)
        self.real = tf.placeholder(tf.float32, [None, 2])
        self.noise = tf.placeholder(tf.float32, [None, NOISE])
        self.step = tf.train.create_global_step()
        self.fake = network("generator", self.noise, 2)
        on_real = network("critic", self.real, 1)
        on_fake = network("critic", self.fake, 1, reuse=True)
        self.critic_loss = tf.reduce_mean(tf.nn.softplus(-on_real) + tf.nn.softplus(on_fake))
        self.generator_loss = tf.reduce_mean(tf.nn.softplus(-on_fake))
        self.train_critic = self._minimize(self.critic_loss, "critic")
        self.train_generator = self._minimize(self.generator_loss, "generator", self.step)

    def _minimize(self, loss, scope, step=None):
        optimizer = tf.train.AdamOptimizer(RATE, beta1=0.5)
        return optimizer.minimize(loss, global_step=step, var_list=tf.trainable_variables(scope))

    def train(self, session, step):
        real, noise = batch(step)
        feed = {self.real: real, self.noise: noise}
        # Two runs, so that neither network's update races with the other's reads.
        critic_loss, _ = session.run([self.critic_loss, self.train_critic], feed)
        generator_loss, _ = session.run([self.generator_loss, self.train_generator], feed)
        return critic_loss, generator_loss


def main():
    stops = []
    signal.signal(signal.SIGTERM, lambda number, frame: stops.append(number))
    print("TensorFlow", tf.__version__, "on Python", sys.version.split()[0])
    gan = Gan()
    saver = tf.train.Saver(max_to_keep=3, save_relative_paths=True)
    tf.gfile.MakeDirs(MODEL)
    # One thread, so that sums are always taken in the same order.
    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    with tf.Session(config=config) as session:
        latest = tf.train.latest_checkpoint(MODEL)
        if latest:
            saver.restore(session, latest)
            print("restored", latest)
        else:
            session.run(tf.global_variables_initializer())

        for step in range(session.run(gan.step) + 1, STEPS + 1):
            losses = gan.train(session, step)
            if step % LOG_EVERY == 0:
                print("step {} d_loss {:.4f} g_loss {:.4f}".format(step, *losses))
            stopping = bool(stops)
            if stopping or step % SAVE_EVERY == 0 or step == STEPS:
                print("saved", saver.save(session, os.path.join(MODEL, "gan"), global_step=step))
            if stopping:
                sys.exit(128 + signal.SIGTERM)

        radii = np.linalg.norm(session.run(gan.fake, {gan.noise: batch(0)[1]}), axis=1)
        print("radius {:.2f} +- {:.2f} (the data's is {:.2f})".format(radii.mean(), radii.std(), RADIUS))
        weights = b"".join(value.tobytes() for value in session.run(tf.trainable_variables()))
        print("weights", hashlib.sha256(weights).hexdigest())


if __name__ == "__main__":
    main()
