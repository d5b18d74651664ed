"""Runs the programs that are timed."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from compare import StepFailed

Command = Sequence[object]
Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_mib: float  # Of the largest process, among it and its children.


def run_together(
    commands: Sequence[Command], variables: Mapping[str, str] | None = None, cwd: Path | None = None
) -> list[Finished]:
    """If one fails, the others are ended, since they may be waiting for it."""
    with ExitStack() as stack:
        running = {}
        began = time.perf_counter()
        for command in commands:
            words = [str(word) for word in command]
            output, errors = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            environment = {**os.environ, **(variables or {})}
            try:
                child = subprocess.Popen(
                    words, stdout=output, stderr=errors, env=environment, cwd=cwd
                )
            except OSError as error:
                raise StepFailed(
                    f"{words[0]}: {error.strerror}. benchmarks/run builds it."
                ) from None
            stack.enter_context(child)
            stack.callback(child.terminate)
            running[child.pid] = (child, words, output, errors)
        finished: dict[int, Finished] = {}
        while len(finished) < len(running):
            time.sleep(0.005)
            for pid in running.keys() - finished.keys():
                ended, status, usage = os.wait4(pid, os.WNOHANG)
                if not ended:
                    continue
                child, words, output, errors = running[pid]
                child.returncode = os.waitstatus_to_exitcode(status)
                output.seek(0)
                errors.seek(0)
                if child.returncode != 0:
                    cause = f"failed with status {child.returncode}\n{errors.read()}"
                    raise StepFailed(f"{shlex.join(words)}: {cause}")
                seconds = time.perf_counter() - began
                finished[pid] = Finished(output.read(), seconds, usage.ru_maxrss / 1024)
        return [finished[pid] for pid in running]


def run(command: Command, cwd: Path | None = None) -> Finished:
    return run_together([command], cwd=cwd)[0]


def take_turns(rounds: int, sides: Mapping[Key, Callable[[], Value]]) -> dict[Key, list[Value]]:
    """Every other round goes backwards, so that a steady drift cancels."""
    values: dict[Key, list[Value]] = {name: [] for name in sides}
    for turn in range(rounds):
        for name in list(sides)[:: -1 if turn % 2 else 1]:
            values[name].append(sides[name]())
    return values
