"""Checks that every link, file and Bazel target in the manual exists. tools/lint calls it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from compile_commands import ROOT, bazel

SOURCE_FOLDERS = (
    "apps|autograd|base|benchmarks|coppice|data|dist|docs|nn|template|tensor|tests|tools"
)


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def missing_in(page: Path, targets: set[str]) -> Iterator[str]:
    text = page.read_text()
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        linked = page.parent / file if file else page
        if (file or anchor) and not (
            linked.exists() and (not anchor or anchor in anchors_of(linked))
        ):
            yield f"the link {file}#{anchor}" if anchor else f"the link {file}"
    for path in re.findall(
        rf"(?:`|^    )((?:{SOURCE_FOLDERS})/[\w./-]*)[` \n]", text, re.MULTILINE
    ):
        if not (ROOT / path).exists():
            yield f"the file {path}"
    for label in re.findall(r"(?<![\w:])(//[\w/]*:\w+)\b(?!\.\w)", text):
        if label not in targets and not label.endswith(":all"):
            yield f"the target {label}"


def main() -> int:
    targets = set(bazel("query", "//...").split()) | {"//:app"}  # That one is the template's.
    names = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).split()
    problems = [
        f"{name}: {what} does not exist"
        for name in names
        for what in missing_in(ROOT / name, targets)
    ]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
