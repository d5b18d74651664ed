"""A whole RigL run on two ranks, from the command to its exit, against PyTorch's DDP."""

import json
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from speed.idx import MEAN, STD, read
from speed.processes import run, take_turns
from speed.results import Line, Result
from speed.rig import Rig
from speed.sweep import their_ranks

SAMPLES = 60_000  # One epoch of the whole Fashion-MNIST, or ten of the sample.


@dataclass(frozen=True)
class Outcome:
    seconds: float
    top1: float
    mask_seconds: float = 0


def our_run(rig: Rig, flags: list[str]) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        command = [rig.coppice, "train", *flags, *rig.two_ranks, "--augment=none", "--regrow=rigl"]
        command += ["--sparsity=0.9", "--when=init", "--criterion=random", "--scope=erk"]
        seconds = run([*command, "--mean", MEAN, "--std", STD, "--out", out]).seconds
        lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    top1 = [line["top1"] for line in lines if line["kind"] == "epoch"][-1]
    return Outcome(seconds, top1, sum(x["seconds"] for x in lines if x["kind"] == "regrowth"))


def their_run(mode: str, rig: Rig, flags: list[str]) -> Outcome:
    seconds, top1 = their_ranks("pytorch_rigl.py", mode, rig, flags)
    return Outcome(seconds, top1[-1])


def whole_run(rig: Rig) -> Result:
    rig.close_peer()
    arguments = rig.arguments
    images = len(read(arguments.sweep_data / "train-labels-idx1-ubyte.gz"))
    epochs, tests, every = math.ceil(SAMPLES / images), 10_000, 100
    if rig.is_tiny:
        images, epochs, tests, every = 16, 4, 40, 2
    flags = [f"--data={arguments.sweep_data}", f"--train-limit={images}", f"--eval-limit={tests}"]
    flags += [f"--epochs={epochs}", f"--regrow-every={every}"]

    sides: dict[str, Callable[[Rig, list[str]], Outcome]] = {"ours": our_run}
    sides |= {mode: partial(their_run, mode) for mode in arguments.sweep_modes}
    seeds = {name: count(1) for name in sides}

    def turn(name: str) -> Outcome:
        return sides[name](rig, [*flags, f"--seed={next(seeds[name])}"])

    runs = take_turns(arguments.sweep_rounds, {name: partial(turn, name) for name in sides})
    best = min(arguments.sweep_modes, key=lambda mode: sum(x.seconds for x in runs[mode]))
    ours, theirs, against = runs["ours"], runs[best], f"PyTorch DDP, {best}"
    speed = Line(
        "RigL at 90% on two ranks: `resnet20`, start to exit",
        "s",
        [x.seconds for x in ours],
        [x.seconds for x in theirs],
        against,
        at_least=2,
        is_speedup=True,
        note=f"{epochs} × {images:,} images; tried: {', '.join(arguments.sweep_modes)}",
    )
    accuracy = Line(
        "Its top-1",
        "%",
        [100 * x.top1 for x in ours],
        [100 * x.top1 for x in theirs],
        against,
        at_least=0.98,  # They differ as two seeds do.
    )
    masks = Line(
        "Its time in changing masks",
        "%",
        [100 * x.mask_seconds / x.seconds for x in ours],
        at_most=5,
        note="with all of each dense pass, and of the step after it",
    )
    return Result([speed, accuracy, masks])
