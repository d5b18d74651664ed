"""The rows that time models which have lost channels."""

import csv
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy

from speed.cases import Case
from speed.masks import write_colour_sample
from speed.processes import run, take_turns
from speed.results import Line, Result
from speed.rig import Rig
from speed.step_rows import OurStep


@contextmanager
def cut_levels(case: Case, rig: Rig, *flags: object) -> Iterator[dict[Path, float]]:
    """Each level's folder and FLOPs. Widths do not depend on the weights, so one step will do."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_colour_sample(folder, case.image_size, 40)  # So that it has all ten classes.
        job = ["--data", folder, "--out", folder / "run", "--epochs=1", "--lr=0.001", "--ranks=1"]
        job += ["--train-limit=4", "--eval-limit=1"]
        run([rig.coppice, "prune", "--model", case.model, "--pattern=channels", *job, *flags])
        rows = csv.DictReader((folder / "run/levels.csv").read_text().splitlines())
        yield {
            folder / f"run/levels/{i:02}": float(row["remaining_flops"])
            for i, row in enumerate(rows)
        }


def in_onnx_runtime(level: Path, case: Case, rig: Rig) -> Callable[[], float]:
    """Times one image on one thread."""
    from speed import onnx_runtime  # Only these rows need ONNX Runtime.

    session = onnx_runtime.export(rig.coppice, level, level / "model.onnx")
    image = numpy.random.default_rng(0).standard_normal(
        (1, 3, case.image_size, case.image_size), "float32"
    )
    return lambda: statistics.median(onnx_runtime.milliseconds(session, image) for _ in range(21))


def quarter(rig: Rig) -> Result:
    case = rig.case("resnet18")
    if not rig.is_tiny:
        case = replace(case, steps=7)  # The cut step is too short to time as the dense one is.
    modes = rig.arguments.pytorch_modes
    with cut_levels(case, rig, "--flops=0.25") as levels:
        dense, cut = levels
        sides: dict[str, Callable[[], float]] = {
            "dense": OurStep(rig, case, "--weights", dense),
            "cut": OurStep(rig, case, "--weights", cut),
            **{mode: partial(rig.peer(case).step_ms, mode, cut) for mode in modes},
            "onnx dense": in_onnx_runtime(dense, case, rig),
            "onnx cut": in_onnx_runtime(cut, case, rig),
        }
        times = take_turns(rig.rounds, sides)
        sizes = [(level / "model.onnx").stat().st_size / 1e6 for level in levels]
    rig.close_peer()  # Its model is no longer the dense one.
    best = min(modes, key=lambda mode: statistics.median(times[mode]))
    work = f"at {levels[cut]:.1%} of the FLOPs, by channels"
    line = partial(Line, unit="ms", is_speedup=True)
    return Result(
        [
            line(
                f"Step {work}: {case}",
                ours=times["cut"],
                theirs=times["dense"],
                against="our dense level",
                at_least=3,
            ),
            line(
                f"Step {work}: {case}",
                ours=times["cut"],
                theirs=times[best],
                against=f"PyTorch {best}, same widths",
                at_least=1.8,
            ),
            line(
                f"One image in ONNX Runtime {work}",
                ours=times["onnx cut"],
                theirs=times["onnx dense"],
                against="our dense level",
                at_least=3,
                note=f"{sizes[1]:.1f} MB against {sizes[0]:.1f}",
            ),
        ]
    )


def sweep(model: str, rig: Rig) -> Result:
    case = rig.case(model)
    with cut_levels(case, rig) as levels:
        steps = {level: OurStep(rig, case, "--weights", level) for level in levels}
        times = take_turns(rig.rounds, steps)
    peaks = {level: step.report["peak_resident_bytes"] / 2**20 for level, step in steps.items()}
    return Result(
        [
            Line(
                f"Step at {levels[level]:.1%} of the FLOPs, by channels: {case}",
                "ms",
                times[level],
                times[before],
                "the level before",
                at_least=1,
                is_speedup=True,
                note=f"peaks at {peaks[level]:.0f} MiB, from {peaks[before]:.0f}",
            )
            for before, level in pairwise(levels)
        ]
    )
