"""deadlock: TensorFlow 1.4 `session.run` on an empty queue"""

# needs: tf
import tensorflow as tf
from training import train

queue = tf.FIFOQueue(10, tf.int32, shapes=[()])
take = queue.dequeue()
session = tf.Session()
session.run(queue.enqueue_many([list(range(5))]))
for step in range(25):
    session.run(take)  # stuck
    train(step, 1)
