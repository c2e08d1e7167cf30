"""Trains one job on several cuts of the hardware, and compares their curves.

Everything after the script's own flags is the training command.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

MEASURES = ("loss", "grad_norm")


def cuts(batch_size):
    whole = f"--batch_size {batch_size}"
    return {
        "1 device": whole,
        "3 devices": f"{whole} --cpu_contexts 3",
        "2 processes": f"{whole} --processes 2",
        "2 accumulation steps": f"--batch_size {batch_size // 2} --accumulate 2",
    }


def train(command, cut):
    with tempfile.TemporaryDirectory() as folder:
        flags = [*cut.split(), "--log_interval", "1", "--save_dir", folder, "--reports"]
        program = [sys.executable, "-m", "gluon_mp", *command, *flags]
        subprocess.run(program, check=True, stdout=sys.stderr)
        events = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        return np.array([[e[name] for name in MEASURES] for e in events if e["event"] == "train"])


def draw(curves, title, path):
    figure = Figure(figsize=(8, 2.9), layout="constrained")
    axes = figure.subplots()
    (name, first), *others = curves.items()
    updates = np.arange(1, len(first) + 1)
    axes.plot(updates, first[:, 0], color="0.45", linewidth=1, label=name)
    # The curves hide each other, so each of the others marks every third update.
    for start, ((name, curve), marker) in enumerate(zip(others, "o^s")):
        axes.plot(updates[start::3], curve[start::3, 0], marker, markersize=4, label=name)
    axes.set(title=title, xlabel="update", ylabel="training loss")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch_size", type=int, default=32, help="an even number")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--title", default="")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    curves = {name: train(given.command, cut) for name, cut in cuts(given.batch_size).items()}
    (_, first), *others = curves.items()
    print(f"The largest relative difference from one device in {len(first)} updates:")
    for name, curve in others:
        largest = zip(MEASURES, np.abs(curve / first - 1).max(axis=0))
        print(f"{name:22}", *(f"{measure} {value:.1e}" for measure, value in largest), sep="  ")
    if given.picture:
        draw(curves, given.title, given.picture)


if __name__ == "__main__":
    main()
