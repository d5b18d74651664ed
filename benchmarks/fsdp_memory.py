"""Prints the peak resident memory of a rank under DDP and under FSDP, and their ratio.

Both sides use Adam, a batch of 2 for each rank and activation checkpointing. The peak is that of
the largest process of the job, as the kernel reports it to wait4. It comes in the second step, when
the first has touched all of the optimiser's state.
"""

import argparse
import os
import subprocess
import sys


def peak_mib(command: list[str]) -> float:
    try:
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    except OSError as error:
        sys.exit(f"{command[0]}: cannot run: {error.strerror}. Build //apps:coppice first.")
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{' '.join(command)}: failed with status {child.returncode}")
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coppice", default="bazel-bin/apps/coppice")
    parser.add_argument("--model", default="vit_b_16")
    parser.add_argument("--image-size", default="224")
    parser.add_argument("--ranks", default="4")
    arguments = parser.parse_args()
    step = [
        *(arguments.coppice, "bench", "step", "--model", arguments.model),
        *("--image-size", arguments.image_size, "--ranks", arguments.ranks, "--threads", "1"),
        *("--optimizer", "adam", "--batch-size-per-rank", "2", "--checkpoint-activations"),
        *("--warmup", "1", "--steps", "1"),
    ]
    ddp, fsdp = (peak_mib([*step, "--parallel", kind]) for kind in ("ddp", "fsdp"))
    print("| Model | Ranks | DDP, MiB | FSDP, MiB | Ratio |\n|---|---|---|---|---|")
    print(
        f"| `{arguments.model}` | {arguments.ranks} | {ddp:,.0f} | {fsdp:,.0f} | {fsdp / ddp:.2f} |"
    )


if __name__ == "__main__":
    main()
