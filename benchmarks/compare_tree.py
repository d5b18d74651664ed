"""Runs the tree example and the same job under PyTorch's DDP in turns, and prints the ratio."""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from compare import cpu_name, positive, print_table
from compare_allreduce import torchrun


def trees_per_second(command: list[str]) -> float:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)}: failed with status {done.returncode}")
    print(done.stdout, end="", file=sys.stderr)
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built", type=Path, required=True, help="bazel-bin")
    parser.add_argument("--ranks", type=int, choices=[1, 2, 4, 8], default=4)
    parser.add_argument("--trees", type=positive, default=20000, help="a multiple of 16")
    parser.add_argument("--depth", type=int, default=100000)
    parser.add_argument("--rounds", type=positive, default=3)
    arguments = parser.parse_args()
    flags = ["--trees", str(arguments.trees), "--depth", str(arguments.depth)]
    ours = [str(arguments.built / "apps/examples/tree"), "--ranks", str(arguments.ranks), *flags]
    theirs = [*torchrun(arguments.ranks, "pytorch_tree.py"), *flags]
    rounds = [(trees_per_second(ours), trees_per_second(theirs)) for _ in range(arguments.rounds)]
    our_speed, their_speed = (statistics.median(side) for side in zip(*rounds, strict=True))
    print(f"{cpu_name()}; {arguments.ranks} ranks; medians of {arguments.rounds} rounds.\n")
    row = {
        "Coppice trees/s": f"{our_speed:,.0f}",
        "PyTorch trees/s": f"{their_speed:,.0f}",
        "ratio": f"{our_speed / their_speed:.2f}",
    }
    print_table([row])


if __name__ == "__main__":
    main()
