"""Times our all-reduce, Gloo's and Open MPI's in turns, and prints a Markdown table.

Each is a blocking sum of fp32 in place, on one machine. A figure is the median of seven batches of
calls, as the slowest rank saw them, and then the median over the rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import Run, StepFailed, cpu_name, measure, positive, print_table

HERE = Path(__file__).parent
SIZES = [4096 * 4**power for power in range(9)]


def torchrun(ranks: int, script: str) -> list[str]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    return [*launcher, f"--nproc-per-node={ranks}", str(HERE / script)]


def readable(size: int) -> str:
    return f"{size / 2**20:g} MiB" if size >= 2**20 else f"{size / 2**10:g} KiB"


def build_mpi_peer(scratch: Path, ranks: int) -> list[str]:
    tools = os.environ["COPPICE_MPI"] + "/bin/" if "COPPICE_MPI" in os.environ else ""
    program = str(scratch / "mpi_allreduce")
    compiler = [f"{tools}mpicxx", "-std=c++20", "-O2", "-DOMPI_SKIP_MPICXX"]
    environment = os.environ | {"OMPI_CXX": os.environ.get("CXX", "g++")}
    source = str(HERE / "mpi_allreduce.cc")
    subprocess.run([*compiler, source, "-o", program], env=environment, check=True)
    crowded = ["--oversubscribe"] if ranks > len(os.sched_getaffinity(0)) else []
    return [f"{tools}mpirun", "--allow-run-as-root", *crowded, "-np", str(ranks), program]


def run_in_turns(arguments: argparse.Namespace, scratch: Path) -> dict[str, list[Run]]:
    sizes = [str(size) for size in arguments.sizes]
    ours = [arguments.coppice, "bench", "allreduce", "--json", f"--ranks={arguments.ranks}"]
    commands = {
        "shm": [*ours, "--threads=1", "--transport=shm", "--sizes", *sizes],
        "tcp": [*ours, "--threads=1", "--transport=tcp", "--sizes", *sizes],
        "Gloo": [*torchrun(arguments.ranks, "pytorch_allreduce.py"), *sizes],
        "MPI": [*build_mpi_peer(scratch, arguments.ranks), *sizes],
    }
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for turn in range(arguments.rounds):
        for name in reversed(commands) if turn % 2 else commands:
            print(f"round {turn + 1} of {arguments.rounds}: {name}", file=sys.stderr)
            runs[name].append(measure(commands[name], threads=1))
    return runs


def table_row(size: int, seconds: dict[str, float]) -> dict[str, str]:
    row = {"size": readable(size)} | {
        f"{name} µs": f"{t * 1e6:,.1f}" for name, t in seconds.items()
    }
    for ours, theirs in [("shm", "Gloo"), ("shm", "MPI"), ("tcp", "Gloo")]:
        row[f"{ours} over {theirs}"] = f"{seconds[theirs] / seconds[ours]:.2f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built", type=Path, required=True, help="bazel-bin")
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--sizes", type=positive, nargs="+", default=SIZES, help="in bytes")
    arguments = parser.parse_args()
    arguments.coppice = str(arguments.built / "apps/coppice")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            runs = run_in_turns(arguments, Path(scratch))
    except StepFailed as error:
        sys.exit(str(error))
    version = {name: done[0].report["version"] for name, done in runs.items()}
    print(
        f"Coppice {version['shm']}, PyTorch {version['Gloo']}, Open MPI {version['MPI']}; "
        f"{cpu_name()}; {arguments.ranks} ranks; {arguments.rounds} rounds. Ratios are of speed.\n"
    )

    def medians(i: int) -> dict[str, float]:
        return {n: statistics.median(r.report["seconds"][i] for r in rs) for n, rs in runs.items()}

    print_table([table_row(size, medians(i)) for i, size in enumerate(arguments.sizes)])


if __name__ == "__main__":
    main()
