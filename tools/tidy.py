"""Runs clang-tidy on every core. tools/lint calls it.

A source takes several seconds, so by default it checks only recent changes, newest first, and
starts no more once its time is spent.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from compile_commands import ROOT, write_compile_commands

BUDGET_SECONDS = int(os.environ.get("COPPICE_TIDY_SECONDS", "480"))
RECENT_COMMITS = 30


def git(*arguments: str) -> list[str]:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    return [line for line in done.stdout.splitlines() if line] if done.returncode == 0 else []


def changed_files() -> list[str]:
    """What is not yet upstream; in a fresh clone, which has nothing of the kind, recent commits."""
    log = ["log", "--name-only", "--format="]
    uncommitted = git("diff", "--name-only", "HEAD") + git("ls-files", "-o", "--exclude-standard")
    unpushed = git(*log, "@{upstream}..HEAD")
    if git("rev-parse", "@{upstream}") and (uncommitted or unpushed):
        return uncommitted + unpushed
    return uncommitted + git(*log, f"--max-count={RECENT_COMMITS}")


def find_includers() -> dict[str, list[str]]:
    includers = defaultdict(list)
    for name in git("ls-files", "-co", "--exclude-standard", "*.h", "*.cc"):
        if (ROOT / name).exists():
            for header in re.findall(r'^#include "(.+)"', (ROOT / name).read_text(), re.MULTILINE):
                includers[header].append(name)
    return includers


def sources_covering(files: list[str], sources: set[str]) -> list[str]:
    """A header is checked through its own source, or else the nearest one that includes it."""
    includers = find_includers()
    chosen = []
    for name in dict.fromkeys(files):
        candidates = [name, name.removesuffix(".h") + ".cc"]
        for candidate in candidates:  # It grows: a breadth-first search.
            if candidate in sources:
                chosen.append(candidate)
                break
            candidates += [other for other in includers[candidate] if other not in candidates]
    return list(dict.fromkeys(chosen))


def check(source: str, deadline: float) -> bool | None:
    """Whether the source is clean, or None if its turn came too late."""
    if time.monotonic() > deadline:
        return None
    command = ["clang-tidy-19", "--quiet", "-p", ".", source]
    # Huge pages spare clang-tidy a quarter of its time in a virtual machine.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="every source, with no time limit")
    parser.add_argument("files", nargs="*", help="only these, with no time limit")
    arguments = parser.parse_args()

    sources = write_compile_commands([])
    if not arguments.all:
        sources = sources_covering(arguments.files or changed_files(), set(sources))
    deadline = math.inf if arguments.all or arguments.files else time.monotonic() + BUDGET_SECONDS
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: check(source, deadline), sources))

    print(f"clang-tidy: {results.count(True)} sources clean, {results.count(False)} with findings")
    if left := results.count(None):
        print(f"clang-tidy: time ran out with {left} left; tools/lint --all checks every source")
    return 1 if False in results else 0


if __name__ == "__main__":
    sys.exit(main())
