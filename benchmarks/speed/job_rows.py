"""The rows about a job of two ranks: its traffic, its efficiency and its start."""

import json
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from compare import StepFailed

from speed.processes import run_together, take_turns
from speed.results import Line, Result
from speed.rig import Report, Rig


def bytes_sent(rig: Rig, sparsity: float) -> tuple[int, Report]:
    """By rank 0 in its last step, as the transport counted them for the trace."""
    case = replace(rig.case("resnet20"), batch_size=2, steps=1)
    with tempfile.TemporaryDirectory() as folder:
        flags = [*rig.two_ranks, "--trace", "--sparsity", sparsity]
        report = rig.step(case, *flags, cwd=Path(folder))
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    own = [event for event in events if event["pid"] == 0]
    began = max(event["ts"] for event in own if event.get("cat") == "step")
    sends = [e for e in own if e.get("cat") == "transfer" and e["ts"] >= began and "args" in e]
    return sum(event["args"]["bytes"] for event in sends), report


def wire(rig: Rig) -> Result:
    dense, _ = bytes_sent(rig, 0)
    lines = []
    for sparsity in (0.5, 0.9, 0.98):
        sent, report = bytes_sent(rig, sparsity)
        # Running statistics are averaged in fp64.
        unprunable = 4 * report["unprunable_values"] + 8 * report["buffer_values"]
        bound = (1 - sparsity) * dense + unprunable
        lines.append(
            Line(
                f"Sent by a rank in a step at {sparsity:.0%} sparsity: `resnet20`",
                "bytes",
                [sent],
                [bound],
                "(1 − s) of dense, plus the unprunable",
                at_most=1,
                note=f"dense: {dense:,}; unprunable parameters and buffers: {unprunable:,}",
            )
        )
    return Result(lines)


def two_ranks(rig: Rig) -> Result:
    case = rig.case("resnet20")
    case = replace(case, steps=2 * case.steps)
    alone = rig.step_command(replace(case, batch_size=case.batch_size // 2), "--threads=1")

    def rate(report: Report) -> float:
        # By the mean, since the steps in which one rank waits for the other are the point.
        return float(report["batch_size"] / statistics.mean(report["step_seconds"]))

    sides = {
        "together": lambda: rate(rig.step(case, "--ranks=2", "--threads=1")),
        "apart": lambda: sum(rate(json.loads(r.output)) for r in run_together([alone, alone])),
    }
    together, apart = take_turns(rig.rounds, sides).values()
    work = f"Two ranks of one thread: {case}"
    return Result([Line(work, "images/s", together, apart, "two separate runs", at_least=0.95)])


def seconds_to_first_step(rig: Rig) -> tuple[float, float]:
    """Until it begins, which is when the run has introduced itself, and until it is logged."""
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "run/metrics.jsonl")
        command = [str(rig.coppice), "prune", "--out", f"{folder}/run", "--log-every=1"]
        began = time.perf_counter()
        with subprocess.Popen(
            [*command, *rig.two_ranks], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as job:
            assert job.stdout is not None
            try:
                any(line.startswith(b"Run folder:") for line in job.stdout)
                begins = time.perf_counter() - began
                while not (metrics.exists() and b'"step"' in metrics.read_bytes()):
                    if job.poll() is not None:
                        raise StepFailed(f"coppice prune: failed with status {job.returncode}")
                    time.sleep(0.005)
                return begins, time.perf_counter() - began
            finally:
                job.terminate()
                job.communicate()


def start(rig: Rig) -> Result:
    begins, ends = zip(
        *(seconds_to_first_step(rig) for _ in range(2 * rig.rounds + 1)), strict=True
    )
    note = f"that step is logged after {statistics.median(ends):.2f} s"
    work = "From `coppice prune` to the start of its first step"
    return Result([Line(work, "s", list(begins), at_most=0.3, note=note)])
