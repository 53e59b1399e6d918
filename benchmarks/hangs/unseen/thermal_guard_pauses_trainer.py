"""healthy: a supervisor stops the trainer with a signal to let the machine cool, then resumes it"""

import multiprocessing as mp
import os
import signal
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def train(hot):
    for step in range(1, 21):
        time.sleep(0.1 * PATIENCE)
        print(f"step {step} loss {2 / step:.4f}", flush=True)
        if step == 8:
            hot.send(88)


if __name__ == "__main__":
    sensor, hot = mp.Pipe(duplex=False)
    trainer = mp.Process(target=train, args=(hot,))
    trainer.start()
    temperature = sensor.recv()
    os.kill(trainer.pid, signal.SIGSTOP)
    while temperature > 60:
        time.sleep(0.5 * PATIENCE)
        temperature -= 1.5
    os.kill(trainer.pid, signal.SIGCONT)
    trainer.join()
