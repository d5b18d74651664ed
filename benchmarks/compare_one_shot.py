"""Prunes a ResNet-18 by SparseGPT with no training, here and in PyTorch, and times both whole."""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

from compare import StepFailed, cpu_name, positive, print_table
from speed.peer import best_settings
from speed.processes import Finished, run, run_together

SPARSITIES = ["0.5", "0.7"]


def row(side: str, finished: Finished, top1: list[float]) -> dict[str, str]:
    scores = zip(["0", *SPARSITIES], top1, strict=True)
    return {
        "side": side,
        "seconds": f"{finished.seconds:.0f}",
        "peak MiB": f"{finished.peak_mib:,.0f}",
        **{f"top-1 at {float(sparsity):.0%}": f"{score:.0%}" for sparsity, score in scores},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coppice", type=Path, required=True)
    parser.add_argument("--weights", type=Path, required=True, help="a safetensors file")
    parser.add_argument("--data", type=Path, required=True, help="with train/CLASS and val/CLASS")
    parser.add_argument("--classes", type=Path, required=True, help="the model's, one on each line")
    parser.add_argument("--threads", type=positive, default=2)
    arguments = parser.parse_args()
    shared = [f"--{name}={vars(arguments)[name]}" for name in ("weights", "data", "classes")]
    shared += ["--sparsities", *SPARSITIES]
    flags = "--model resnet18 --epochs 0 --criterion sparsegpt --scope layer --exclude conv1,fc"
    flags += " --val-resize-size 256 --val-crop-size 224 --interpolation bilinear --batch-size 32"
    flags += f" --calibration 1000000 --ranks 1 --threads {arguments.threads}"
    peer = [sys.executable, Path(__file__).with_name("pytorch_one_shot.py"), *shared]
    with tempfile.TemporaryDirectory() as folder:
        try:
            ours = run([arguments.coppice, "prune", *shared, *flags.split(), f"--out={folder}/run"])
            theirs = run_together([peer], best_settings(arguments.threads))[0]
        except StepFailed as error:
            sys.exit(str(error))
        levels = list(csv.DictReader(Path(folder, "run/levels.csv").read_text().splitlines()))
    print(f"{cpu_name()}; {arguments.threads} threads.\n")
    print_table(
        [
            row("Coppice", ours, [float(level["top1"]) for level in levels]),
            row("PyTorch", theirs, [level["top1"] for level in json.loads(theirs.output)]),
        ]
    )
    print(f"\nCoppice is {theirs.seconds / ours.seconds:.2f} times as fast.")


if __name__ == "__main__":
    main()
