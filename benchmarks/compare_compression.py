"""Trains on two ranks over a slowed link, with plain DDP and with each way of sending less.

The link changes no bit, so only the first seed runs on it, and the others run at full speed for
their accuracy. DDP and bf16 get the bucket size with which their step is fastest on that link. The
time to accuracy is the first seed's, to the first epoch that ends within --within points of plain
DDP's last.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from compare import StepFailed, print_table
from speed.processes import run

LOCAL_STEPS = 20
METHODS = {
    "ddp": "",
    "bf16": "--compress bf16",
    "powersgd": "--compress powersgd",
    "topk": "--compress topk",
    "local": f"--local-steps {LOCAL_STEPS // 2}",
    "diloco": f"--local-steps {LOCAL_STEPS} --outer-lr 0.7 --outer-momentum 0.9",
}
BUCKET_SIZES = ["0.03", "0.1", "0.3", "25"]


@dataclass(frozen=True)
class Epoch:
    seconds: float  # Since the command began.
    top1: float


@dataclass(frozen=True)
class Bench:
    coppice: Path
    scratch: Path
    arguments: argparse.Namespace

    def command(self, verb: str, flags: str) -> list[str]:
        model = ["--model", self.arguments.model, "--ranks", "2"]
        return [str(self.coppice), *verb.split(), *model, *shlex.split(flags)]

    def step_seconds(self, flags: str) -> float:
        timed = f"{flags} --link {self.arguments.link} --warmup 2 --steps 3 --json"
        return float(min(json.loads(run(self.command("bench step", timed)).output)["step_seconds"]))

    def bytes_each_step(self, flags: str) -> float:
        """What rank 0 sends, over whole rounds of local steps. The first steps are left out."""
        traced = f"{flags} --batch-size 4 --warmup 0 --steps {2 * LOCAL_STEPS} --trace"
        with tempfile.TemporaryDirectory() as name:
            run(self.command("bench step", f"{traced} --trace-steps 1000"), cwd=Path(name))
            events = json.loads(Path(name, "trace.json").read_text())["traceEvents"]
        own = [event for event in events if event["pid"] == 0]
        start = sorted(event["ts"] for event in own if event.get("cat") == "step")[LOCAL_STEPS]
        sent = [event for event in own if event.get("cat") == "transfer" and event["ts"] >= start]
        return sum(int(event.get("args", {}).get("bytes", 0)) for event in sent) / LOCAL_STEPS

    def train(self, name: str, flags: str, seed: int) -> list[Epoch]:
        out = self.scratch / f"{name}-{seed}"
        link = f"--link {self.arguments.link}" if seed == 1 else ""
        command = self.command("train", f"{flags} {link} {self.arguments.flags} --seed {seed}")
        command += ["--data", self.arguments.data, "--epochs", str(self.arguments.epochs)]
        began = time.perf_counter()
        with subprocess.Popen([*command, "--out", out], stdout=subprocess.PIPE, text=True) as job:
            assert job.stdout is not None
            ends = [time.perf_counter() - began for line in job.stdout if is_epochs_end(line)]
        if job.returncode != 0:
            raise StepFailed(f"{shlex.join(command)}: failed with status {job.returncode}")
        lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        scores = [100 * line["top1"] for line in lines if line["kind"] == "epoch"]
        print(f"{name}, seed {seed}: {scores[-1]:.2f}% in {ends[-1]:.0f} s", file=sys.stderr)
        return [Epoch(*pair) for pair in zip(ends, scores, strict=True)]


def is_epochs_end(line: str) -> bool:
    return "epoch " in line and "eval loss" in line


def compare(bench: Bench) -> list[dict[str, str]]:
    arguments = bench.arguments
    rows = []
    plain = None
    for name in dict.fromkeys(["ddp", *arguments.methods]):
        flags = METHODS[name]
        if name in ("ddp", "bf16"):
            choices = [f"{flags} --bucket-mb {size}".strip() for size in BUCKET_SIZES]
            flags = min(choices, key=bench.step_seconds)
        runs = [bench.train(name, flags, seed) for seed in range(1, arguments.seeds + 1)]
        plain = plain or runs[0][-1]
        scores = [epochs[-1].top1 for epochs in runs]
        good = [epoch for epoch in runs[0] if epoch.top1 >= plain.top1 - arguments.within]
        rows.append(
            {
                "flags": f"`{flags}`",
                "top-1": f"{statistics.mean(scores):.2f} ({min(scores):.2f} to {max(scores):.2f})",
                "kB a step": f"{bench.bytes_each_step(flags) / 1e3:,.1f}",
                "seconds": f"{runs[0][-1].seconds:,.0f}",
                "speed": f"{plain.seconds / runs[0][-1].seconds:.2f}",
                "seconds to accuracy": f"{good[0].seconds:,.0f}" if good else "not reached",
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coppice", required=True, type=Path)
    parser.add_argument("--data", required=True, help="images of 32 pixels, such as CIFAR-10's")
    parser.add_argument("--model", default="resnet20")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--link", default="10mbit,200us")
    parser.add_argument("--within", type=float, default=0.5)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--flags", default="", help="for every run, as in --flags='--lr 0.05'")
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.seeds) < 1:
        parser.error("--epochs and --seeds must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            print_table(compare(Bench(arguments.coppice.resolve(), Path(scratch), arguments)))
        except StepFailed as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
