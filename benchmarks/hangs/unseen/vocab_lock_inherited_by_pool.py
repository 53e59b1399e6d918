"""deadlock: a pool is forked while a warm-up thread holds the vocabulary lock"""

import multiprocessing as mp
import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
vocab, vocab_lock = {}, threading.Lock()
loading = threading.Event()


def warm_up():
    with vocab_lock:
        loading.set()
        time.sleep(PATIENCE)
        vocab.update(the=1, cat=2)


def encode(text):
    with vocab_lock:  # stuck
        return [vocab.get(word, 0) for word in text.split()]


if __name__ == "__main__":
    threading.Thread(target=warm_up).start()
    loading.wait()
    print("tokenizing with 2 processes", flush=True)
    with mp.get_context("fork").Pool(2) as pool:
        encoded = pool.map(encode, ["the cat sat"] * 20)  # stuck
    print(len(encoded), "documents")
