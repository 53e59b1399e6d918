"""deadlock: the validation queue is built after the queue runners were started"""
# needs: tf

import os
import sys
import time

import tensorflow as tf

PATIENCE = float(os.environ.get("PATIENCE", "3"))
weight = tf.Variable(5.0)
example = tf.train.input_producer(tf.constant([1.0, 1.5, 2.0])).dequeue()
loss = tf.square(weight - example)
train = tf.train.GradientDescentOptimizer(0.05).minimize(loss)

with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    tf.train.start_queue_runners(session, coord=tf.train.Coordinator())
    for step in range(1, 11):
        value = session.run([loss, train])[0]
        sys.stdout.write("step " + str(step) + " loss " + str(value) + "\n")
        sys.stdout.flush()
        time.sleep(0.05 * PATIENCE)
    held_out = tf.train.input_producer(tf.constant([1.2, 1.7])).dequeue()
    error = session.run(tf.abs(weight - held_out))  # stuck
    sys.stdout.write("validation error " + str(error) + "\n")
