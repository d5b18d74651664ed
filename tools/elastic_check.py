"""Loses nodes of elastic jobs at random, and brings them back, across network namespaces.

    python3 tools/elastic_check.py bazel-bin/tests/faults/tiny_job [--losses 100] [--seed 0]

Every job must end by itself with an undisturbed run's results, and leave nothing behind. Training
must be going again within 10 s of a loss being noticed, and a loss of any node but the first may
cost one step. It needs iproute2 and the right to make namespaces, and exits with 77 without them.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

NAMESPACES = ["unshare", "-Ur", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
NODES = 4
LEVELS = 3
JOB = f"prune --shards 8 --levels {LEVELS} --epochs 25 --log-every 1 --checkpoint-every 20".split()
EPOCH = r"^level \d+ epoch .*top-1"
LOSSES_A_JOB = 10
JOBS_AT_ONCE = 5
LONGEST_RECOVERY = 10.0


class Failure(Exception):
    pass


def require(condition: object, what: str) -> None:
    if not condition:
        raise Failure(what)


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 240
    while not condition():
        require(time.monotonic() < deadline, f"waited in vain for {what}")
        time.sleep(0.05)


def run(*command: str) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


class Node:
    """A network on the bridge, and a launcher in it. Only node 0 may write to the run folder."""

    def __init__(self, number: int, binary: str) -> None:
        self.number = number
        self.binary = binary
        self.port = f"port{number}"
        self.temporary = Path(f"tmp{number}").absolute()
        self.lines: list[tuple[float, str]] = []
        self.is_cut = False
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep inf"],
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout is not None
        self.holder.stdout.readline()
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount", "--wd"]
        peer = f"peer name eth netns {self.holder.pid}"
        run("sh", "-c", f"ip link add {self.port} up master bridge type veth {peer}")
        script = f"ip address add 10.77.0.{number + 1}/24 dev eth"
        script += " && ip link set eth up && ip link set lo up"
        if number > 0:
            script += " && mount -o bind,ro run run"
        run(*self.enter, "sh", "-c", script)
        self.start()

    def start(self) -> None:
        self.temporary.mkdir()
        ranks = 2 if self.number == 0 else 1
        launch = (
            f"launch --nnodes 2:{NODES} --nproc-per-node {ranks} --rdzv-endpoint 10.77.0.1".split()
        )
        # The slow link makes a run last without using the processor.
        job = [self.binary, *JOB, "--link", "3ms", "--resume", "--out", "run"]
        self.launcher = subprocess.Popen(
            [*self.enter, self.binary, *launch, *job],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={
                **os.environ,
                "TMPDIR": str(self.temporary),
                "HOME": os.getcwd(),
                "COPPICE_LINK_TIMEOUT": "5",
            },
        )
        self.reader = threading.Thread(target=self.read, args=[self.launcher])
        self.reader.start()

    def read(self, launcher: "subprocess.Popen[str]") -> None:
        for line in launcher.stdout or []:
            self.lines.append((time.monotonic(), line.rstrip()))

    def first(self, pattern: str, since: float) -> tuple[float, str] | None:
        return next(
            ((at, line) for at, line in self.lines if at > since and re.search(pattern, line)), None
        )

    def wait_for(self, pattern: str, since: float) -> tuple[float, str]:
        wait_for(
            f"'{pattern}' from node {self.number}",
            lambda: self.first(pattern, since) or self.has_ended(),
        )
        found = self.first(pattern, since)
        if found is None:
            raise Failure(f"node {self.number} ended before '{pattern}'")
        return found

    def has_ended(self) -> bool:
        return not self.reader.is_alive()

    def set_cut(self, is_cut: bool) -> None:
        """Its packets vanish, and its own interface stays up."""
        run("ip", "link", "set", self.port, *(["nomaster"] if is_cut else ["master", "bridge"]))
        self.is_cut = is_cut

    def kill(self) -> None:
        self.launcher.kill()
        self.launcher.wait()
        self.reader.join()
        shutil.rmtree(self.temporary)  # The machine's own disk goes with it.

    def come_back(self) -> None:
        if self.is_cut:
            self.set_cut(False)
        if self.has_ended():
            self.start()


def last_step() -> tuple[int, int]:
    """The level and the step that the run has logged."""
    whole_lines = Path("run/metrics.jsonl").read_text().split("\n")[:-1]
    steps = [line for line in map(json.loads, whole_lines) if line["kind"] == "step"]
    return (steps[-1]["level"], steps[-1]["step"]) if steps else (0, 0)


def steps_lost(logged: tuple[int, int], resuming: str) -> int:
    level, step = logged
    if found := re.search(r"in level (\d+) .* at step (\d+)", resuming):
        require(int(found[1]) >= level, f"went back from {logged}: {resuming}")
        return max(step - int(found[2]), 0) if int(found[1]) == level else 0
    finished = int(resuming.split()[-1])
    require(finished >= level - 1, f"went back from {logged}: {resuming}")
    return 0 if finished >= level else step - 1  # A level begins at the rewind point, step 1.


class Job:
    def __init__(self, binary: str, seed: int) -> None:
        self.random = random.Random(seed)
        self.nodes = [Node(number, binary) for number in range(NODES)]
        self.absent: list[Node] = []
        self.losses: list[dict[str, Any]] = []
        self.returns = 0
        self.flickers = 0

    def wait_for_training(self, since: float) -> tuple[float, str]:
        """When the present nodes next end an epoch together, and where they resumed."""
        first = self.nodes[0]
        met, _ = first.wait_for(f"this is node 0 of {NODES - len(self.absent)},", since)
        trained, _ = first.wait_for(EPOCH, met)
        return trained, (first.first("^Resuming", met) or (0, ""))[1]

    def bring_back(self) -> None:
        node = self.absent.pop(self.random.randrange(len(self.absent)))
        since = time.monotonic()
        node.come_back()
        self.returns += 1
        self.wait_for_training(since)

    def lose(self) -> None:
        node = self.random.choice([node for node in self.nodes if node not in self.absent])
        witness = next(
            other for other in self.nodes if other is not node and other not in self.absent
        )
        how = self.random.choice(["kill", "cut", "crash"])
        began = time.monotonic()
        if how != "kill":
            node.set_cut(True)
        if how != "cut":
            node.kill()  # After a cut, nobody hears of it.
        logged = last_step()
        self.absent.append(node)
        noticed, _ = witness.wait_for("The job regroups", began)
        loss: dict[str, Any] = {"node": node.number, "how": how, "noticed": noticed - began}
        if node.number == 0 or NODES - len(self.absent) < 2:
            # The job must wait for this one.
            time.sleep(self.random.uniform(0, 4))
            self.absent.remove(node)
            back = time.monotonic()
            node.come_back()
            self.returns += 1
            trained, resuming = self.wait_for_training(back)
            loss["after_return"] = trained - back
        else:
            trained, resuming = self.wait_for_training(noticed)
            loss["regrouped"] = self.nodes[0].wait_for("this is node 0 of", noticed)[0] - noticed
            loss["recovery"] = trained - noticed
        if node.number > 0 or how == "cut":
            loss["steps"] = steps_lost(logged, resuming)
        self.losses.append(loss)

    def flicker(self) -> None:
        """A cut that ends at about the time when it would be noticed."""
        node = self.random.choice([node for node in self.nodes if node not in self.absent])
        node.set_cut(True)
        time.sleep(self.random.uniform(2.5, 5.5))
        node.set_cut(False)
        self.flickers += 1
        first = self.nodes[0]
        trained, _ = first.wait_for(EPOCH, time.monotonic())
        first.wait_for(
            EPOCH, trained
        )  # The last may have been the ranks' last before they regroup.
        self.wait_for_training(
            [at for at, line in first.lines if "this is node 0 of" in line][-1] - 1e-6
        )

    def disturb(self) -> None:
        self.wait_for_training(0)
        # The last level is left for the nodes to come back in.
        while len(self.losses) < LOSSES_A_JOB and last_step()[0] < LEVELS:
            time.sleep(self.random.uniform(0, 0.6))
            chance = self.random.random()
            if self.absent and chance < 0.5:
                self.bring_back()
            elif chance < 0.9:
                self.lose()
            else:
                self.flicker()
        while self.absent:
            self.bring_back()

    def check_the_end(self) -> None:
        for node in self.nodes:
            wait_for(f"node {node.number} to end", node.has_ended)
            require(
                node.launcher.wait() == 0,
                f"node {node.number} exited with {node.launcher.returncode}",
            )
            require(
                not node.first("Read-only", 0),
                f"node {node.number} tried to write to the run folder",
            )
            node.holder.kill()
            node.holder.wait()
        # This is the namespace's first process, so orphans come to it.
        while processes := [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]:
            require(os.waitpid(-1, os.WNOHANG)[0] > 0, f"processes are left: {processes}")
        require(not os.listdir("/dev/shm"), "/dev/shm is not empty")
        require(
            len(Path("/proc/sysvipc/shm").read_text().splitlines()) == 1, "shared memory is left"
        )
        require(
            f":{os.stat('run/lock').st_ino} " not in Path("/proc/locks").read_text(),
            "the folder is locked",
        )
        patterns = [
            "tmp*/*",
            "**/.coppice-*",
            "**/*.partial-*",
            "run/logs/failure-*",
            "run/logs/rank-[2-9]*",
        ]
        left = [str(path) for pattern in patterns for path in Path().glob(pattern)]
        require(not left, f"files are left: {left}")
        require(
            results_of("run") == results_of("../undisturbed"),
            "the results are not the undisturbed run's",
        )


def results_of(folder: str) -> list[object]:
    """The weights and masks of every level, and every logged loss."""
    files = [path.read_bytes() for path in sorted(Path(folder).glob("levels/*/*.safetensors"))]
    lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [
        *files,
        *(
            [line.get(key) for key in ("kind", "level", "step", "loss", "eval_loss")]
            for line in lines
        ),
    ]


def run_one_job(binary: str, seed: int) -> int:
    """In new namespaces, whose end takes every process along. Prints its figures."""
    run("mount", "-t", "tmpfs", "none", "/dev/shm")
    run("ip", "link", "add", "bridge", "up", "type", "bridge")
    os.mkdir("run")
    job = Job(binary, seed)
    try:
        job.disturb()
        job.check_the_end()
    except Failure as failure:
        lines = sorted((at, node.number, line) for node in job.nodes for at, line in node.lines)
        for at, number, line in [entry for entry in lines if "top-1" not in entry[2]][-60:]:
            print(f"{at - lines[0][0]:7.2f} node {number}: {line}", file=sys.stderr)
        print(
            f"elastic: FAILED with seed {seed}, after {job.losses[-1:]}: {failure}",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)  # The readers would wait for the launchers.
    print(json.dumps({"losses": job.losses, "returns": job.returns, "flickers": job.flickers}))
    return 0


def span(values: list[float]) -> str:
    return (
        f"median {statistics.median(values):.1f} s, at most {max(values):.1f} s, of {len(values)}"
        if values
        else "-"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("--losses", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        return run_one_job(arguments.binary, arguments.seed)
    has_tools = all(map(shutil.which, ["ip", "nsenter", "unshare"]))
    if not has_tools or subprocess.run([*NAMESPACES, "true"], check=False).returncode != 0:
        print("elastic: skipped, because it needs iproute2 and the right to make namespaces")
        return 77

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        binary = shutil.copy(arguments.binary, scratch)
        run(binary, *JOB, "--ranks", "1", "--out", f"{scratch}/undisturbed")

        def in_namespaces(seed: int) -> "subprocess.CompletedProcess[str]":
            folder = tempfile.mkdtemp(dir=scratch)
            script = [
                sys.executable,
                os.path.abspath(__file__),
                binary,
                "--inside",
                f"--seed={seed}",
            ]
            return subprocess.run(
                [*NAMESPACES, *script], cwd=folder, stdout=subprocess.PIPE, text=True, check=False
            )

        jobs: list[dict[str, Any]] = []
        losses: list[dict[str, Any]] = []
        while len(losses) < arguments.losses:
            first = arguments.seed + len(jobs)
            count = -(-(arguments.losses - len(losses)) // LOSSES_A_JOB)
            for outcome in list(pool.map(in_namespaces, range(first, first + count))):
                if outcome.returncode != 0:
                    return 1
                jobs.append(json.loads(outcome.stdout))
                losses += jobs[-1]["losses"]

    def figures(name: str, ways: str = "kill cut crash") -> list[float]:
        return [loss[name] for loss in losses if name in loss and loss["how"] in ways.split()]

    print(
        f"elastic: {len(jobs)} jobs ended on the undisturbed results, after {len(losses)} losses "
        f"({sum(loss['node'] == 0 for loss in losses)} of the first node), "
        f"{sum(job['returns'] for job in jobs)} returns "
        f"and {sum(job['flickers'] for job in jobs)} brief cuts\n"
        f"  to notice a kill: {span(figures('noticed', 'kill'))}\n"
        f"  to notice a cut, with a limit of 5 s: {span(figures('noticed', 'cut crash'))}\n"
        f"  from then to the ranks' new start: {span(figures('regrouped'))}\n"
        f"  and to the end of an epoch: {span(figures('recovery'))}\n"
        f"  the same from a return that the job had to wait for: {span(figures('after_return'))}\n"
        f"  steps lost: at most {max(figures('steps'), default=0)}, "
        f"in {len(figures('steps'))} losses"
    )
    if (
        max(figures("recovery"), default=0) > LONGEST_RECOVERY
        or max(figures("steps"), default=0) > 1
    ):
        print(f"elastic: FAILED: a loss may cost {LONGEST_RECOVERY:.0f} s and one step")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
