"""Q-learning in a corridor, with a simulator that leaks memory on every reset, as native ones often do."""

import json
import os
import random
import time
from pathlib import Path

EPISODES = int(os.environ.get("EPISODES", "1500"))
LEAK = int(os.environ.get("LEAK_KB", "384")) << 10
EPISODE_SECONDS = float(os.environ.get("EPISODE_SECONDS", "0.1"))
SAVE = Path("agent/state.json")
LENGTH, RATE, DISCOUNT, EXPLORE = 12, 0.2, 0.95, 0.2

leaked = []


def play(values, dice):
    """One episode: learn while walking, and return the number of moves to the far end."""
    leaked.append(os.urandom(LEAK))
    time.sleep(EPISODE_SECONDS)  # stands for the simulator's work
    place, moves = 0, 0
    while place < LENGTH - 1:
        left, right = values[place]
        action = dice.randrange(2) if left == right or dice.random() < EXPLORE else int(right > left)
        after = max(place + (1 if action else -1), 0)
        target = 1.0 if after == LENGTH - 1 else DISCOUNT * max(values[after])
        values[place][action] += RATE * (target - values[place][action])
        place, moves = after, moves + 1
    return moves


def main():
    done, values = json.loads(SAVE.read_text()) if SAVE.exists() else (0, [[0, 0] for _ in range(LENGTH)])
    SAVE.parent.mkdir(exist_ok=True)
    for episode in range(done + 1, EPISODES + 1):
        moves = play(values, random.Random(episode))
        if episode % 20 == 0 or episode == EPISODES:
            SAVE.with_suffix(".tmp").write_text(json.dumps([episode, values]))
            SAVE.with_suffix(".tmp").replace(SAVE)
            print(f"episode {episode} of {EPISODES}: {moves} moves")
    print(f"the start is worth {max(values[0]):.6f}")


if __name__ == "__main__":
    main()
