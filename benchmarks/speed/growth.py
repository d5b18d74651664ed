"""Time and memory at ten times the batch, the data and the levels."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from speed.processes import run, take_turns
from speed.results import Line, Result
from speed.rig import Rig, step_ms

LINEAR = 11  # Tenfold, and a tenth for the machine's noise.

# Seconds and MiB.
Cost = tuple[float, float]


def cost_of_batch(rig: Rig, size: int) -> Cost:
    case = replace(rig.case("resnet20"), batch_size=size, steps=min(size, 3))
    done = run(rig.step_command(case))
    return step_ms(json.loads(done.output)) / 1000, done.peak_mib


def cost_of_run(rig: Rig, images: int, levels: int) -> Cost:
    """`levels` counts the dense one."""
    with tempfile.TemporaryDirectory() as folder:
        command = [rig.coppice, "prune", *rig.two_ranks, "--epochs=1", "--eval-limit=16"]
        command += [f"--train-limit={images}", f"--levels={levels - 1}", f"--out={folder}/run"]
        done = run(command)
    return done.seconds, done.peak_mib


def tenfold(rig: Rig) -> Result:
    batch, images, level_images = (2, 2, 2) if rig.is_tiny else (32, 256, 128)
    costs: dict[str, tuple[int, Callable[[int], Cost]]] = {
        "batch": (batch, partial(cost_of_batch, rig)),
        "data": (images, lambda count: cost_of_run(rig, count, 1)),
        "levels": (2, partial(cost_of_run, rig, level_images)),
    }
    lines = []
    for name, (size, cost) in costs.items():
        sides = {count: partial(cost, count) for count in (size, 10 * size)}
        small, large = take_turns(rig.rounds, sides).values()
        for index, (what, unit) in enumerate([("Time", "s"), ("Peak memory", "MiB")]):
            ours, theirs = ([pair[index] for pair in side] for side in (large, small))
            work = f"{what} at ten times the {name}: `resnet20`, {10 * size:,}"
            lines.append(Line(work, unit, ours, theirs, f"{size:,}", at_most=LINEAR))
    return Result(lines)
