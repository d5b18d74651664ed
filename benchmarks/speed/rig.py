"""What the rows of one run share."""

import argparse
import json
import statistics
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from compare import cpu_name

from speed.cases import Case, case_of
from speed.peer import Peer
from speed.processes import run

Report = dict[str, Any]


def step_ms(report: Report) -> float:
    return 1000 * float(statistics.median(report["step_seconds"]))


class Rig:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.coppice: Path = arguments.built.absolute() / "apps/coppice"
        self.rounds: int = arguments.rounds
        self.threads: int = arguments.threads
        self.is_tiny: bool = arguments.tiny
        self.rank_threads = max(self.threads // 2, 1)
        self.two_ranks = ["--devices=cpu", "--ranks=2", f"--threads={self.rank_threads}"]
        self._peer: Peer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_peer()

    def case(self, model: str) -> Case:
        return case_of(model, self.is_tiny)

    def peer(self, case: Case) -> Peer:
        """One at a time, for the memory's sake."""
        if self._peer is None or self._peer.case != case or self._peer.process.poll() is not None:
            self.close_peer()
            self._peer = Peer(case, self.threads)
        return self._peer

    def close_peer(self) -> None:
        if self._peer is not None:
            self._peer.close()
        self._peer = None

    def step_command(self, case: Case, *flags: object) -> list[object]:
        """On one rank with all the threads, unless `flags` say otherwise."""
        # Two steps settle the memory. A long one hardly feels that, and the second would be dear.
        defaults = {"--devices": "cpu", "--ranks": 1, "--threads": self.threads, "--lr": 0.01}
        defaults |= {"--warmup": 1 if case.steps < 3 else 2, "--steps": case.steps}
        given = {str(flag).partition("=")[0] for flag in flags}
        rest = [f"{name}={value}" for name, value in defaults.items() if name not in given]
        return [self.coppice, "bench", "step", "--json", *case.flags(), *rest, *flags]

    def step(self, case: Case, *flags: object, cwd: Path | None = None) -> Report:
        report: Report = json.loads(run(self.step_command(case, *flags), cwd).output)
        return report

    @cached_property
    def versions(self) -> str:
        ours = self.step(replace(case_of("resnet20", is_tiny=True), forward_only=True))
        theirs = run([sys.executable, "-c", "import torch; print(torch.__version__)"]).output
        return f"Coppice {ours['version']} on {ours['device']}, PyTorch {theirs.strip()}"

    def context(self) -> Report:
        """The peak is measured after each row, since it drifts too."""
        peak = json.loads(run([self.arguments.built / "benchmarks/fma_peak", self.threads]).output)
        return {
            "setting": f"{self.versions}; {cpu_name()}; threads: {self.threads}",
            "peak_flops": peak["flops_per_second"],
            "is_tiny": self.is_tiny,
        }
