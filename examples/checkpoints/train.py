"""Trains a small neural network on two spirals, and survives being killed at any moment.

Each checkpoint is a file of its own, so one that is cut short costs only its own epochs. It has all
that the next epoch depends on, so the result is the same however often the training is interrupted.
"""

import hashlib
import json
import math
import os
import random
import signal
import sys
import time
from pathlib import Path

EPOCHS = int(os.environ.get("EPOCHS", "60"))
PAUSE_SECONDS = float(os.environ.get("PAUSE_SECONDS", "0"))  # to leave time for a rehearsal
EPOCHS_A_CHECKPOINT = 5
HIDDEN, RATE = 16, 0.03


def spirals():
    turns = [(0.5 + 4 * n / 100, side) for n in range(100) for side in (0, 1)]
    return [((t * math.cos(t + math.pi * s) / 2, t * math.sin(t + math.pi * s) / 2), s) for t, s in turns]


def train_epoch(units, epoch):
    """Each unit is two input weights, a bias and an output weight. Returns the mean loss."""
    samples, loss = spirals(), 0
    random.Random(epoch).shuffle(samples)
    for (x, y), label in samples:
        active = [math.tanh(a * x + b * y + bias) for a, b, bias, _ in units]
        guess = 1 / (1 + math.exp(-sum(unit[3] * active[n] for n, unit in enumerate(units))))
        loss -= math.log(guess if label else 1 - guess)
        for n, unit in enumerate(units):
            back = (guess - label) * unit[3] * (1 - active[n] ** 2)
            for index, slope in enumerate((back * x, back * y, back, (guess - label) * active[n])):
                unit[index] -= RATE * slope
    return loss / len(samples)


def resume(folder):
    for path in sorted(folder.glob("epoch-*.json"), reverse=True):
        try:
            return json.loads(path.read_text())
        except ValueError:  # it was cut short
            continue
    first = random.Random(0)
    return {"epoch": 0, "units": [[first.gauss(0, 1) for _ in range(4)] for _ in range(HIDDEN)]}


def main():
    folder, notices = Path(sys.argv[1]), []
    signal.signal(signal.SIGTERM, lambda *_: notices.append(1))
    folder.mkdir(exist_ok=True)
    state = resume(folder)
    print(f"starting after epoch {state['epoch']}")
    while state["epoch"] < EPOCHS and not notices:
        loss = train_epoch(state["units"], state["epoch"])
        state["epoch"] += 1
        time.sleep(PAUSE_SECONDS)
        print(f"loss {loss:.4f} skyiac-step {state['epoch']}/{EPOCHS}")
        if state["epoch"] % EPOCHS_A_CHECKPOINT == 0:
            save(folder, state)
    if notices:
        save(folder, state)
    else:
        print("model", hashlib.sha256(json.dumps(state["units"]).encode()).hexdigest()[:16])


def save(folder, state):
    (folder / f"epoch-{state['epoch']:06d}.json").write_text(json.dumps(state))
    print(f"saved epoch {state['epoch']}")


main()
