"""hung: the augmenter is stopped by signal for a benchmark and an error skips the signal that resumes it."""

# verdict: warned
import multiprocessing as mp
import os
import signal
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def augment(connection):
    while True:
        connection.send(connection.recv() * 0.5)  # stuck


def benchmark(latencies):
    time.sleep(0.5 * PATIENCE)
    return sum(latencies) / len(latencies)


if __name__ == "__main__":
    ours, theirs = mp.Pipe()
    worker = mp.Process(target=augment, args=(theirs,), daemon=True)
    worker.start()
    for step in range(1, 9):
        ours.send(step)
        batch = ours.recv()  # stuck
        print(f"step {step} loss {1 / batch:.4f}", flush=True)
        if step == 4:
            try:
                os.kill(worker.pid, signal.SIGSTOP)
                print("latency", benchmark([]), flush=True)
                os.kill(worker.pid, signal.SIGCONT)
            except ZeroDivisionError:
                print("benchmark skipped", flush=True)
