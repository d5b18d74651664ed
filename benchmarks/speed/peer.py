"""PyTorch's side: its settings, and the process that holds its model."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from compare import StepFailed

from speed.cases import Case

SCRIPTS = Path(__file__).parents[1]


def best_settings(threads: int) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        # Otherwise each large tensor is mapped and faulted in afresh. It costs memory.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**40),
        "GLOO_SOCKET_IFNAME": "lo",
    }


class Peer:
    def __init__(self, case: Case, threads: int) -> None:
        self.case = case
        self.best_mode = ""  # Once a dense row has found it.
        script = str(SCRIPTS / "pytorch_worker.py")
        self.process = subprocess.Popen(
            [sys.executable, script, *case.flags(), f"--threads={threads}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | best_settings(threads),
        )

    def step_ms(self, mode: str, level: Path | None = None, steps: int | None = None) -> float:
        assert self.process.stdin is not None and self.process.stdout is not None
        steps = self.case.steps if steps is None else steps
        request = {"mode": mode, "steps": steps, "level": str(level or "")}
        try:
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            seconds: list[float] = json.loads(self.process.stdout.readline())["step_seconds"]
        except (BrokenPipeError, ValueError):
            remedy = " If it cannot compile, give --pytorch-modes eager." * (mode == "compile")
            raise StepFailed(f"PyTorch failed in mode {mode}.{remedy}") from None
        time.sleep(0.25)  # OpenMP's threads spin for 0.2 s more, which would slow the next turn.
        return 1000 * statistics.median(seconds or [0])

    def warm_up(self, mode: str) -> None:
        self.step_ms(mode, steps=0)

    def close(self) -> None:
        with self.process:
            self.process.terminate()
