#!/usr/bin/env python3
"""Writes compile_commands.json, for editors and clang-tidy, from Bazel's own compile actions.

Arguments, such as --config=cuda, go to Bazel.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

GENERATED_HEADERS = ["//apps:commit", "//tests/docs:extract_snippets"]

# Clang refuses the first, and would turn its own extra warnings into errors under the second.
DROPPED = {"-fno-canonical-system-headers", "-Werror", "-MD"}
DROPPED_WITH_VALUE = {"-MF", "-o"}


def bazel(*arguments: str) -> str:
    done = subprocess.run(["./bazelw", *arguments], cwd=ROOT, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stderr}bazel {arguments[0]} failed, so there are no compile commands")
    return done.stdout.strip()


def for_clang(arguments: list[str], folders: dict[str, str]) -> Iterator[str]:
    """Makes a command work in the source tree. `folders` says where Bazel keeps its own."""
    remaining = iter(arguments)
    for argument in remaining:
        if argument in DROPPED_WITH_VALUE:
            next(remaining)
        elif argument not in DROPPED:
            flag = "-I" if argument.startswith("-I") else ""
            first, slash, rest = argument.removeprefix(flag).partition("/")
            yield flag + folders.get(first, first) + slash + rest
    yield "-Wno-unknown-warning-option"


def write_compile_commands(bazel_flags: list[str]) -> list[str]:
    """Returns the sources that have a command."""
    bazel("build", *bazel_flags, *GENERATED_HEADERS)
    folders = {
        "external": bazel("info", *bazel_flags, "output_base") + "/external",
        "bazel-out": bazel("info", *bazel_flags, "output_path"),
    }
    query = ["--output=jsonproto", "--include_artifacts=false", 'mnemonic("CppCompile", //...)']
    commands = {}
    for action in json.loads(bazel("aquery", *bazel_flags, *query)).get("actions", []):
        arguments = action["arguments"]
        source = arguments[arguments.index("-c") + 1]
        if source.endswith(".cc") and source.partition("/")[0] not in folders:
            commands[source] = {
                "directory": str(ROOT),
                "file": source,
                "arguments": list(for_clang(arguments, folders)),
            }
    (ROOT / "compile_commands.json").write_text(json.dumps(list(commands.values()), indent=1))
    return sorted(commands)


if __name__ == "__main__":
    print(f"compile_commands.json: {len(write_compile_commands(sys.argv[1:]))} sources")
