"""Trains the U-Net and GPT examples and their PyTorch twins in turns, and prints the ratios.

Coppice's figure is a whole epoch's, with its loader and metrics. PyTorch's is the step alone, in
its best mode.
"""

import argparse
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from compare import StepFailed, cpu_name, positive, print_table
from speed.peer import best_settings
from speed.processes import run, run_together, take_turns

MODES = {"unet": ["eager", "channels_last", "compile"], "gpt": ["eager", "compile"]}
TWINS = Path(__file__).with_name("pytorch_examples.py")


def our_speed(program: Path, threads: int, folder: Path) -> float:
    """Of the second epoch. It leaves the model in the folder, for the twin."""
    out = Path(tempfile.mkdtemp(dir=folder)) / "run"
    run([program, "train", "--epochs=2", "--ranks=1", f"--threads={threads}", f"--out={out}"])
    (out / "levels/00/model.safetensors").replace(folder / "weights")
    records = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return float(
        [record for record in records if record["kind"] == "epoch"][-1]["images_per_second"]
    )


def their_speed(example: str, mode: str, threads: int, folder: Path) -> float:
    command = [sys.executable, TWINS, example, folder / "weights", f"--mode={mode}"]
    return float(run_together([command], best_settings(threads))[0].output)


def table_row(example: str, arguments: argparse.Namespace, folder: Path) -> dict[str, str]:
    program = arguments.built / "apps/examples" / example
    sides = {"ours": partial(our_speed, program, arguments.threads, folder)}
    for mode in MODES[example]:
        if mode != "compile" or not arguments.no_compile:
            sides[mode] = partial(their_speed, example, mode, arguments.threads, folder)
    rounds = take_turns(arguments.rounds, sides)
    speeds = {side: statistics.median(values) for side, values in rounds.items()}
    ours = speeds.pop("ours")
    best = max(speeds, key=speeds.__getitem__)
    return {
        "example": example,
        "Coppice samples/s": f"{ours:,.0f}",
        "PyTorch samples/s": f"{speeds[best]:,.0f} ({best})",
        "ratio": f"{ours / speeds[best]:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built", type=Path, required=True, help="bazel-bin")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            rows = [table_row(example, arguments, Path(folder)) for example in MODES]
        except StepFailed as error:
            sys.exit(str(error))
    print(f"{cpu_name()}; {arguments.threads} threads; medians of {arguments.rounds} rounds.\n")
    print_table(rows)


if __name__ == "__main__":
    main()
