"""A whole pruning sweep on two ranks, from the command to its exit, against PyTorch's DDP."""

import csv
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from speed.idx import MEAN, STD, read
from speed.peer import SCRIPTS, best_settings
from speed.processes import run, run_together, take_turns
from speed.results import Line, Result
from speed.rig import Rig

# Seconds, and the top-1 of each level.
Outcome = tuple[float, list[float]]


def our_sweep(rig: Rig, flags: list[str], seed: int) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        command = [rig.coppice, "prune", *flags, *rig.two_ranks, f"--seed={seed}"]
        command += ["--between=lr-rewind", "--rewind-step=0", "--augment=none"]
        seconds = run([*command, "--mean", MEAN, "--std", STD, "--out", out]).seconds
        levels = csv.DictReader((out / "levels.csv").read_text().splitlines())
        return seconds, [float(level["top1"]) for level in levels]


def their_ranks(script: str, mode: str, rig: Rig, flags: list[str]) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, SCRIPTS / script, *flags]
        command += ["--mode", mode, "--threads", rig.rank_threads, "--out", folder]
        commands = [[*command, "--rank", rank] for rank in range(2)]
        ranks = run_together(commands, best_settings(rig.rank_threads))
        return max(rank.seconds for rank in ranks), json.loads(ranks[0].output)["top1"]


def their_sweep(mode: str, rig: Rig, flags: list[str], seed: int) -> Outcome:
    return their_ranks("pytorch_sweep.py", mode, rig, [*flags, f"--seed={seed}"])


def whole_sweep(rig: Rig) -> Result:
    rig.close_peer()
    arguments = rig.arguments
    levels, images, tests = (2, 16, 40) if rig.is_tiny else (20, arguments.sweep_images, 1000)
    images = len(read(arguments.sweep_data / "train-labels-idx1-ubyte.gz")[:images])
    flags = [f"--levels={levels}", f"--epochs={arguments.sweep_epochs}"]
    flags += [f"--data={arguments.sweep_data}", f"--train-limit={images}", f"--eval-limit={tests}"]

    def with_seeds(side: Callable[[Rig, list[str], int], Outcome]) -> Callable[[], Outcome]:
        seeds = count(1)
        return lambda: side(rig, flags, next(seeds))

    sides = {mode: with_seeds(partial(their_sweep, mode)) for mode in arguments.sweep_modes}
    outcomes = take_turns(arguments.sweep_rounds, {"ours": with_seeds(our_sweep), **sides})
    seconds = {side: [time for time, _ in runs] for side, runs in outcomes.items()}
    means = {s: [100 * statistics.mean(top1) for _, top1 in runs] for s, runs in outcomes.items()}
    last = {s: statistics.median(top1[-1] for _, top1 in runs) for s, runs in outcomes.items()}
    best = min(sides, key=lambda mode: statistics.median(seconds[mode]))
    against = f"PyTorch DDP, {best}"
    size = f"{arguments.sweep_epochs} × {images:,} images a level; tried: {', '.join(sides)}"
    speed = Line(
        f"Sweep of {levels} levels on two ranks: `resnet20`, start to exit",
        "s",
        seconds["ours"],
        seconds[best],
        against,
        at_least=2.2,
        is_speedup=True,
        note=size,
    )
    accuracy = Line(
        "Its top-1, as a mean over the levels",
        "%",
        means["ours"],
        means[best],
        against,
        at_least=0.98,  # The two draw other weights and orders, so they differ as two seeds do.
        note=f"last level: {last['ours']:.1%} against {last[best]:.1%}",
    )
    return Result([speed, accuracy])
