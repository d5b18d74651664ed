"""Fits a cost model to all-reduces on a slowed link, tests it on others, and projects it.

An all-reduce costs `alpha` for each message that a rank must wait for in turn, and `beta` for each
byte that it sends. The two are fitted on some rank counts and sizes, and tested on different ones.

On several machines only the ring across them uses the link. The rounds within a machine have an
`alpha` and a `beta` of their own. Machines are imitated, by the variables that a launcher sets.
"""

import argparse
import math
import os
import secrets
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from compare import StepFailed, measure, print_table
from compare_allreduce import readable

KIB = 2**10
MIB = 2**20
SEGMENT = 512 * KIB  # As in dist/collectives/ring.cc.
FITTED_SIZES = [64 * KIB, 1 * MIB, 8 * MIB]
TESTED_SIZES = [256 * KIB, 2 * MIB, 16 * MIB]
PROJECTED_SIZES = [1 * MIB, 25 * MIB, 100 * MIB]

Traffic = tuple[float, float]  # Messages in sequence, and bytes sent.


@dataclass(frozen=True)
class Layout:
    """With one rank on each machine, the all-reduce is the plain ring."""

    machines: int
    each: int = 1

    @property
    def ranks(self) -> int:
        return self.machines * self.each

    def __str__(self) -> str:
        return f"{self.ranks:,}" if self.each == 1 else f"{self.machines} x {self.each}"


FITTED = [Layout(2), Layout(4)]
FITTED_ON_MACHINES = [Layout(2, 2), Layout(2, 4)]
TESTED = [Layout(3), Layout(6), Layout(8), Layout(3, 2), Layout(2, 3), Layout(4, 2)]
PROJECTED = [Layout(8), Layout(64), Layout(8, 8), Layout(1024), Layout(128, 8)]


@dataclass(frozen=True)
class Case:
    layout: Layout
    size: int
    is_imitated: bool = True

    @property
    def link(self) -> Traffic:
        """The agreement; then H - 1 rounds of summing, in segments, and H - 1 of gathering."""
        rounds = self.layout.machines - 1
        chunk = self.size / self.layout.ranks
        # --link gives each rank a link of its own. On a real machine they share one.
        sharers = 1 if self.is_imitated else self.layout.each
        return 1 + rounds * (math.ceil(chunk / SEGMENT) + 1), 2 * rounds * chunk * sharers

    @property
    def local(self) -> Traffic:
        """L - 1 rounds of each kind, for which ranks that share a core take turns."""
        rounds = self.layout.each - 1
        chunk = self.size / self.layout.each
        turns = max(1, self.layout.ranks / len(os.sched_getaffinity(0))) if self.is_imitated else 1
        return rounds * (math.ceil(chunk / SEGMENT) + 1) * turns, 2 * rounds * chunk * turns


@dataclass(frozen=True)
class Cost:
    alpha: float
    beta: float

    def of(self, traffic: Traffic) -> float:
        return self.alpha * traffic[0] + self.beta * traffic[1]

    def __str__(self) -> str:
        return f"alpha {self.alpha * 1e6:.0f} µs, beta {self.beta * 1e9:.2f} ns"


@dataclass(frozen=True)
class Model:
    link: Cost
    local: Cost

    def seconds(self, case: Case) -> float:
        return self.link.of(case.link) + self.local.of(case.local)


def fit(samples: list[tuple[Traffic, float, float]]) -> Cost:
    """Each sample is some traffic, its seconds, and those of the whole all-reduce.

    Least squares of the error relative to the whole, so that small sizes count as much as large.
    """
    rows = [(m / whole, b / whole, part / whole) for (m, b), part, whole in samples]
    pairs = [(0, 0), (0, 1), (1, 1), (0, 2), (1, 2)]
    mm, mb, bb, m, b = (sum(row[i] * row[j] for row in rows) for i, j in pairs)
    determinant = mm * bb - mb * mb
    alpha, beta = (m * bb - b * mb) / determinant, (b * mm - m * mb) / determinant
    return Cost(alpha, beta) if alpha > 0 else Cost(0, b / bb)  # Noise may hide a small alpha.


def run_ranks(command: list[str], layout: Layout) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = ["MASTER_ADDR=127.0.0.1", f"MASTER_PORT={free.getsockname()[1]}"]
    job += [f"WORLD_SIZE={layout.ranks}", f"LOCAL_WORLD_SIZE={layout.each}"]
    os.environ["COPPICE_JOB_TOKEN"] = secrets.token_hex()
    first, *rest = (
        ["env", *job, f"RANK={rank}", f"LOCAL_RANK={rank % layout.each}", *command]
        for rank in range(layout.ranks)
    )
    others = [subprocess.Popen(other, stdout=subprocess.DEVNULL) for other in rest]
    try:
        seconds: list[float] = measure(first, 1).report["seconds"]
    except BaseException:
        for other in others:
            other.kill()
        raise
    finally:
        for other in others:
            other.wait()
    return seconds


def time_cases(command: list[str], layouts: list[Layout], sizes: list[int]) -> dict[Case, float]:
    times: dict[Case, float] = {}
    for layout in layouts:
        seconds = run_ranks([*command, "--sizes", *map(str, sizes)], layout)
        times |= {Case(layout, size): time for size, time in zip(sizes, seconds, strict=True)}
    return times


def comparison(model: Model, case: Case, time: float) -> dict[str, str]:
    return {
        "ranks": str(case.layout),
        "size": readable(case.size),
        "measured ms": f"{time * 1e3:.2f}",
        "predicted ms": f"{model.seconds(case) * 1e3:.2f}",
        "error": f"{model.seconds(case) / time - 1:+.1%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built", type=Path, required=True, help="bazel-bin")
    parser.add_argument("--link", default="1gbit,200us")
    arguments = parser.parse_args()
    command = [str(arguments.built / "apps/coppice"), "bench", "allreduce", "--json"]
    command += ["--threads=1", f"--link={arguments.link}"]
    try:
        plain = time_cases(command, FITTED, FITTED_SIZES)
        two_level = time_cases(command, FITTED_ON_MACHINES, FITTED_SIZES)
        tested = time_cases(command, TESTED, TESTED_SIZES)
    except StepFailed as error:
        sys.exit(str(error))
    link = fit([(case.link, time, time) for case, time in plain.items()])
    local = fit([(case.local, time - link.of(case.link), time) for case, time in two_level.items()])
    model = Model(link, local)
    print(f"On the link: {link}. Within a machine: {local}.\n")
    print_table([comparison(model, case, time) for case, time in tested.items()])
    print("\nA projection, in ms:\n")
    print_table(
        [
            {"ranks": str(layout)}
            | {
                readable(size): f"{model.seconds(Case(layout, size, is_imitated=False)) * 1e3:,.0f}"
                for size in PROJECTED_SIZES
            }
            for layout in PROJECTED
        ]
    )


if __name__ == "__main__":
    main()
