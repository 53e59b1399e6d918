import threading

from training import train


def main():
    train()
    print("ready to be held")
    for step in range(5, 45, 5):
        threading.Event().wait(0.5)
        train(step)
