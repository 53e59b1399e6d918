"""deadlock: after training the feeder thread is joined while it is blocked on a full TensorFlow queue."""
# needs: tf

import logging
import os
import threading
import time

import tensorflow as tf

PATIENCE = float(os.environ.get("PATIENCE", "3"))

logging.basicConfig(level=logging.INFO, format="%(message)s")
value = tf.placeholder(tf.float32, [])
examples = tf.FIFOQueue(4, [tf.float32], shapes=[[]])
enqueue = examples.enqueue([value])
weight = tf.Variable(0.0)
loss = tf.square(weight - examples.dequeue())
train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
session = tf.Session()
session.run(tf.global_variables_initializer())
stop = threading.Event()


def feed():
    while not stop.is_set():
        session.run(enqueue, {value: 1.0})  # stuck


feeder = threading.Thread(target=feed)
feeder.start()
for step in range(1, 7):
    logging.info("step %d loss %.4f", step, session.run([train, loss])[1])
    time.sleep(0.1 * PATIENCE)
tf.train.Saver().save(session, "./model.ckpt")
time.sleep(0.5 * PATIENCE)
stop.set()
feeder.join()  # stuck
