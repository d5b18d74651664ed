"""Runs Coppice's and PyTorch's training steps in turns, and prints a Markdown table.

Each measurement is a fresh process, and the two take turns at going first, so that a machine whose
speed drifts favours neither. Peak memory is the whole process's, libraries included, as the kernel
reports it to wait4.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

PYTORCH_STEP = [sys.executable, str(Path(__file__).with_name("pytorch_step.py"))]


@dataclass(frozen=True)
class Case:
    model: str
    image_size: int
    batch_size: int
    warmup: int
    steps: int


CASES = {
    case.model: case
    for case in [
        Case("resnet20", image_size=32, batch_size=128, warmup=3, steps=15),
        Case("resnet18", image_size=224, batch_size=16, warmup=2, steps=4),
        Case("resnet50", image_size=224, batch_size=16, warmup=2, steps=3),
    ]
}


@dataclass(frozen=True)
class Run:
    report: dict[str, Any]
    peak_mib: float

    @property
    def speed(self) -> float:
        return float(self.report["images_per_second"])


def measure(command: list[str], threads: int) -> Run:
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    try:
        child = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
    except OSError as error:
        sys.exit(f"{command[0]}: cannot run: {error.strerror}. benchmarks/run builds it.")
    with child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{shlex.join(command)}: failed with status {child.returncode}")
    return Run(json.loads(output), usage.ru_maxrss / 1024)


def compare(case: Case, coppice: str, threads: int, rounds: int) -> tuple[list[Run], list[Run]]:
    flags = [
        *("--model", case.model, "--image-size", str(case.image_size)),
        *("--batch-size", str(case.batch_size), "--threads", str(threads)),
        *("--steps", str(case.steps), "--warmup", str(case.warmup)),
    ]
    # Chosen in a process of its own, so that the losers add nothing to PyTorch's peak memory.
    sgd = measure([*PYTORCH_STEP, *flags, "--choose-sgd"], threads).report["sgd"]
    commands = {
        "Coppice": [coppice, "bench", "step", *flags, "--json"],
        "PyTorch": [*PYTORCH_STEP, *flags, "--sgd", sgd],
    }
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for turn in range(rounds):
        for name in sorted(commands, reverse=turn % 2 == 1):
            run = measure(commands[name], threads)
            runs[name].append(run)
            progress = f"{case.model}, round {turn + 1} of {rounds}: {name}"
            print(f"{progress} {run.speed:.1f} images/s, {run.peak_mib:,.0f} MiB", file=sys.stderr)
    return runs["Coppice"], runs["PyTorch"]


def median_and_range(runs: list[Run]) -> str:
    speeds = [run.speed for run in runs]
    return f"{statistics.median(speeds):.1f} ({min(speeds):.1f} to {max(speeds):.1f})"


def table_row(case: Case, ours: list[Run], theirs: list[Run]) -> dict[str, str]:
    our_speed, their_speed = (statistics.median(r.speed for r in runs) for runs in (ours, theirs))
    our_peak, their_peak = (statistics.median(r.peak_mib for r in runs) for runs in (ours, theirs))
    allocations = max(run.report["steady_state_system_allocations"] for run in ours)
    return {
        "training step": f"`{case.model}`, {case.image_size} px, batch {case.batch_size}",
        "Coppice images/s": median_and_range(ours),
        "PyTorch images/s": median_and_range(theirs),
        "speed ratio": f"{our_speed / their_speed:.2f}",
        "Coppice peak MiB": f"{our_peak:,.0f}",
        "PyTorch peak MiB": f"{their_peak:,.0f}",
        "memory ratio": f"{our_peak / their_peak:.2f}",
        "Coppice system allocations after warm-up": str(allocations),
        "PyTorch SGD": theirs[0].report["sgd"],
    }


def cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return "an unnamed CPU"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coppice", required=True, help="the coppice binary")
    parser.add_argument("--models", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rounds", type=positive, default=3, help="default: 3")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=positive, default=cores, help=f"default: {cores}")
    for flag in ("--image-size", "--batch-size", "--warmup", "--steps"):
        parser.add_argument(flag, type=positive, help="default: each model's own")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    overrides = {
        name: value
        for name in ("image_size", "batch_size", "warmup", "steps")
        if (value := getattr(arguments, name)) is not None
    }
    rows = []
    for model in arguments.models:
        case = replace(CASES[model], **overrides)
        ours, theirs = compare(case, arguments.coppice, arguments.threads, arguments.rounds)
        rows.append(table_row(case, ours, theirs))

    print(
        f"Coppice {ours[0].report['version']} on {ours[0].report['device']}, "
        f"PyTorch {theirs[0].report['version']}; {cpu_name()}; fp32, channels-last; "
        f"threads: {arguments.threads}; rounds: {arguments.rounds}.\n"
        "Figures are medians over the rounds, with the range in brackets. "
        "Ratios are Coppice over PyTorch.\n"
    )
    for cells in [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]:
        print("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
