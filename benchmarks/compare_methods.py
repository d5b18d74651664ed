"""Times the last level of each method in an experiment: in Coppice, and exported to ONNX Runtime.

Both have one thread. Coppice takes a batch, since its sparse kernels are made for batches.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy
from compare import print_table
from speed.onnx_runtime import export, milliseconds
from speed.processes import run, take_turns
from speed.rig import step_ms

BATCH = 128


def our_milliseconds(coppice: Path, level: Path) -> float:
    flags = f"--forward-only --batch-size {BATCH} --ranks 1 --threads 1 --json".split()
    return step_ms(json.loads(run([coppice, "bench", "step", "--weights", level, *flags]).output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coppice", required=True, type=Path)
    parser.add_argument("runs", nargs="+", type=Path, help="such as EXPERIMENT/seed-1*")
    arguments = parser.parse_args()
    ours: dict[str, Callable[[], float]] = {}
    exported: dict[str, Callable[[], float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for folder in arguments.runs:
            level = max((folder / "levels").iterdir())
            session = export(arguments.coppice, level, Path(scratch, f"{folder.name}.onnx"))
            image = numpy.ones([1, *session.get_inputs()[0].shape[1:]], numpy.float32)
            ours[folder.name] = partial(our_milliseconds, arguments.coppice, level)
            exported[folder.name] = partial(milliseconds, session, image)
    batches, images = take_turns(5, ours), take_turns(1000, exported)
    print_table(
        [
            {
                "run": name,
                f"Coppice, ms for {BATCH}": f"{statistics.median(batches[name]):.1f}",
                "ONNX Runtime, ms for 1": f"{statistics.median(images[name]):.2f}",
            }
            for name in ours
        ]
    )


if __name__ == "__main__":
    main()
