"""healthy: a dequeue waits while the feeding thread opens the next file"""
# needs: tf

import os
import sys
import threading
import time

import tensorflow as tf

PATIENCE = float(os.environ.get("PATIENCE", "3"))
examples = tf.FIFOQueue(4, tf.float32, shapes=[[]])
value = tf.placeholder(tf.float32, [])
enqueue, loss = examples.enqueue(value), tf.square(examples.dequeue())


def feed(session):
    for index in range(1, 17):
        time.sleep((5 if index == 9 else 0.05) * PATIENCE)
        session.run(enqueue, {value: 1.0 / index})


with tf.Session() as session:
    feeder = threading.Thread(target=feed, args=(session,))
    feeder.start()
    for step in range(1, 17):
        sys.stdout.write("step " + str(step) + " loss " + str(session.run(loss)) + "\n")
        sys.stdout.flush()
    feeder.join()
