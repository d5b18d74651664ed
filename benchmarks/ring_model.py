"""Fits a cost model to all-reduces on a slowed link, tests it on others, and projects it.

An all-reduce costs `alpha` for each message that a rank must wait for in turn, and `beta` for each
byte that it sends. The two are fitted on some rank counts and sizes, and tested on different ones.
"""

import argparse
import math
import sys
from dataclasses import dataclass
from pathlib import Path

from compare import StepFailed, measure, print_table
from compare_allreduce import readable

KIB = 2**10
MIB = 2**20
SEGMENT = 512 * KIB  # As in dist/collectives/ring.cc.
FITTED = {2: [64 * KIB, 1 * MIB, 8 * MIB], 4: [64 * KIB, 1 * MIB, 8 * MIB]}
TESTED = {ranks: [128 * KIB, 2 * MIB, 16 * MIB] for ranks in (3, 6, 8)}
PROJECTED_RANKS = [8, 64, 256, 1024]
PROJECTED_SIZES = [1 * MIB, 25 * MIB, 100 * MIB]


@dataclass(frozen=True)
class Case:
    ranks: int
    size: int

    @property
    def messages(self) -> int:
        """The agreement; then N - 1 rounds of summing, in segments, and N - 1 of gathering."""
        segments = math.ceil(self.size / self.ranks / SEGMENT)
        return 1 + (self.ranks - 1) * (segments + 1)

    @property
    def bytes_sent(self) -> float:
        return 2 * (self.ranks - 1) / self.ranks * self.size


@dataclass(frozen=True)
class Model:
    alpha: float
    beta: float

    def seconds(self, case: Case) -> float:
        return self.alpha * case.messages + self.beta * case.bytes_sent


def fit(times: dict[Case, float]) -> Model:
    """Least squares of the relative error, so that small sizes count as much as large ones."""
    rows = [(case.messages / time, case.bytes_sent / time) for case, time in times.items()]
    mm, mb, bb = (sum(row[i] * row[j] for row in rows) for i, j in [(0, 0), (0, 1), (1, 1)])
    m, b = (sum(column) for column in zip(*rows, strict=True))
    determinant = mm * bb - mb * mb
    return Model((m * bb - b * mb) / determinant, (b * mm - m * mb) / determinant)


def time_cases(coppice: Path, link: str, cases: dict[int, list[int]]) -> dict[Case, float]:
    times: dict[Case, float] = {}
    for ranks, sizes in cases.items():
        flags = ["--json", f"--ranks={ranks}", f"--link={link}", "--sizes", *map(str, sizes)]
        seconds = measure([str(coppice), "bench", "allreduce", *flags], 1).report["seconds"]
        times |= {Case(ranks, size): time for size, time in zip(sizes, seconds, strict=True)}
    return times


def comparison(model: Model, case: Case, time: float) -> dict[str, str]:
    return {
        "ranks": str(case.ranks),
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
    coppice = arguments.built / "apps/coppice"
    try:
        model = fit(time_cases(coppice, arguments.link, FITTED))
        tested = time_cases(coppice, arguments.link, TESTED)
    except StepFailed as error:
        sys.exit(str(error))
    print(f"alpha {model.alpha * 1e6:.0f} µs, 1/beta {1e-6 / model.beta:.1f} MB/s\n")
    print_table([comparison(model, case, time) for case, time in tested.items()])
    print("\nA projection, in ms:\n")
    print_table(
        [
            {"ranks": f"{ranks:,}"}
            | {readable(s): f"{model.seconds(Case(ranks, s)) * 1e3:,.0f}" for s in PROJECTED_SIZES}
            for ranks in PROJECTED_RANKS
        ]
    )


if __name__ == "__main__":
    main()
