"""Runs Coppice's and PyTorch's training steps in turns, and prints a Markdown table.

Each measurement is a fresh process, and the two take turns at going first, so that a machine whose
speed drifts favours neither. Peak memory is the whole process's, libraries included, as the kernel
reports it to wait4. On a GPU, each of Coppice's modes is set against the best of PyTorch's.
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
GPU_CASES = {
    name: replace(case, batch_size=256, warmup=10, steps=30) for name, case in CASES.items()
}
PYTORCH_MODES = ["eager", "compile", "graphs", "compile+graphs"]


class StepFailed(Exception):
    pass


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
        raise StepFailed(f"{shlex.join(command)}: failed with status {child.returncode}")
    return Run(json.loads(output), usage.ru_maxrss / 1024)


def commands_for(case: Case, arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    """Coppice's, and PyTorch's."""
    flags = [
        *("--model", case.model, "--image-size", str(case.image_size)),
        *("--batch-size", str(case.batch_size), "--threads", str(arguments.threads)),
        *("--steps", str(case.steps), "--warmup", str(case.warmup)),
        *("--devices", arguments.devices, "--precision", arguments.precision),
    ]
    # Chosen in a process of its own, so that the losers add nothing to PyTorch's peak memory.
    sgd = measure([*PYTORCH_STEP, *flags, "--choose-sgd"], arguments.threads).report["sgd"]
    ours = [arguments.coppice, "bench", "step", *flags, "--json"]
    return ours, [*PYTORCH_STEP, *flags, "--sgd", sgd]


def take_turns(
    case: Case, commands: dict[str, list[str]], arguments: argparse.Namespace, optional: list[str]
) -> dict[str, list[Run]]:
    """An `optional` command that fails is left with no runs."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    failed: set[str] = set()
    for turn in range(arguments.rounds):
        for name in sorted(commands.keys() - failed, reverse=turn % 2 == 1):
            try:
                run = measure(commands[name], arguments.threads)
            except StepFailed as error:
                if name not in optional:
                    raise
                print(error, file=sys.stderr)
                failed.add(name)
                runs[name] = []
                continue
            runs[name].append(run)
            progress = f"{case.model}, round {turn + 1} of {arguments.rounds}: {name}"
            print(f"{progress} {run.speed:.1f} images/s, {run.peak_mib:,.0f} MiB", file=sys.stderr)
    return runs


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


def print_table(rows: list[dict[str, str]]) -> None:
    for cells in [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]:
        print("| " + " | ".join(cells) + " |")


def print_heading(ours: Run, theirs: Run, arguments: argparse.Namespace, ratios: str) -> None:
    print(
        f"Coppice {ours.report['version']} on {ours.report['device']}, "
        f"PyTorch {theirs.report['version']}; {cpu_name()}; {arguments.precision}, channels-last; "
        f"threads: {arguments.threads}; rounds: {arguments.rounds}.\n"
        f"Figures are medians over the rounds, with the range in brackets. Ratios are {ratios}.\n"
    )


def compare_eager(cases: list[Case], arguments: argparse.Namespace) -> None:
    rows = []
    for case in cases:
        ours, theirs = commands_for(case, arguments)
        runs = take_turns(case, {"Coppice": ours, "PyTorch": theirs}, arguments, optional=[])
        rows.append(table_row(case, runs["Coppice"], runs["PyTorch"]))
    print_heading(runs["Coppice"][0], runs["PyTorch"][0], arguments, "Coppice over PyTorch")
    print_table(rows)


def compare_modes(case: Case, arguments: argparse.Namespace) -> None:
    our_command, their_command = commands_for(case, arguments)
    ours = {"Coppice eager": our_command, "Coppice --capture": [*our_command, "--capture"]}
    theirs = {
        f"PyTorch {mode}": [*their_command, "--mode", mode] for mode in arguments.pytorch_modes
    }
    commands = dict(ours)
    if arguments.devices != "cpu":
        # What cudnn.benchmark does. It gives up repeatable bits, so the verdict leaves it out.
        flags = ["--capture", "--time-convolutions"]
        commands[" ".join(["Coppice", *flags])] = [*our_command, *flags]
    # torch.compile needs Triton and a C compiler, which a host may lack.
    runs = take_turns(case, commands | theirs, arguments, optional=list(theirs))

    speeds = {name: statistics.median(r.speed for r in done) for name, done in runs.items() if done}
    if not speeds.keys() & theirs.keys():
        raise StepFailed("PyTorch failed in every mode")
    our_best, their_best = (
        max(side, key=lambda name: speeds.get(name, 0)) for side in (ours, theirs)
    )
    print_heading(runs[our_best][0], runs[their_best][0], arguments, "over PyTorch's best mode")
    title = f"`{case.model}`, {case.image_size} px, batch {case.batch_size}"
    print_table([mode_row(title, name, done, speeds[their_best]) for name, done in runs.items()])
    ratio = speeds[our_best] / speeds[their_best]
    verdict = f"{our_best} runs at {ratio:.2f} times {their_best}."
    if failed := [name for name in theirs if not runs[name]]:
        verdict += f" That may flatter Coppice, since {', '.join(failed)} failed."
    elif arguments.target:
        outcome = "met" if ratio >= arguments.target else "missed"
        verdict += f" The target of {arguments.target} is {outcome}."
    print(f"\n{verdict}\n")


def mode_row(title: str, name: str, runs: list[Run], reference: float) -> dict[str, str]:
    reserved = max((run.report.get("reserved_bytes", 0) for run in runs), default=0)
    return {
        title: name,
        "images/s": median_and_range(runs) if runs else "failed",
        "ratio": f"{statistics.median(run.speed for run in runs) / reference:.2f}" if runs else "",
        "reserved MiB": f"{reserved / 2**20:,.0f}" if reserved else "",
    }


def one_device(text: str) -> str:
    if text != "cpu" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be cpu or one GPU's number, not {text}")
    # As for Coppice, the variable's own value means the GPU that it makes visible.
    return "0" if text == os.environ.get("CUDA_VISIBLE_DEVICES") else text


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
    parser.add_argument("--devices", type=one_device, default="cpu", help="cpu, or a GPU's number")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument(
        "--pytorch-modes",
        nargs="+",
        choices=PYTORCH_MODES,
        help="set these against Coppice's eager and captured steps (default on a GPU: all)",
    )
    parser.add_argument("--target", type=float, help="the ratio that Coppice's best mode aims at")
    arguments = parser.parse_args()
    if arguments.devices != "cpu" and not arguments.pytorch_modes:
        arguments.pytorch_modes = PYTORCH_MODES
    return arguments


def main() -> None:
    arguments = parse_arguments()
    overrides = {
        name: value
        for name in ("image_size", "batch_size", "warmup", "steps")
        if (value := getattr(arguments, name)) is not None
    }
    table = CASES if arguments.devices == "cpu" else GPU_CASES
    cases = [replace(table[model], **overrides) for model in arguments.models]
    try:
        if arguments.pytorch_modes:
            for case in cases:
                compare_modes(case, arguments)
        else:
            compare_eager(cases, arguments)
    except StepFailed as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
