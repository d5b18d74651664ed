"""Prints "N passed, N failed" for one run of `bazel test`, counting GoogleTest cases.

Exits with status 1 if anything failed.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

SKIPPED_STATUS = 77


def outcome_of(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_result(result: dict[str, Any]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            try:
                report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
            except (OSError, ElementTree.ParseError):
                continue
            counts.update(outcome_of(case) for case in report.iter("testcase"))
    # A program may fail after its last case has passed, as it does for a leak, or run no case.
    if not counts["failed"] and (result.get("status") != "PASSED" or not counts):
        counts["failed"] = 1
    return counts


def count_tests(events: list[dict[str, Any]]) -> Counter[str]:
    """The events say which reports belong to this run: bazel-testlogs also holds older ones."""
    tests, incompatible = set(), set()
    results = defaultdict(list)
    for event in events:
        kind, subject = next(iter(event["id"].items()))
        if "testSize" in event.get("configured", {}):
            tests.add(subject["label"])
        elif event.get("aborted", {}).get("reason") == "SKIPPED":
            incompatible.add(subject.get("label"))
        elif kind == "testResult" and kind in event:
            results[subject["label"]].append(event[kind])

    counts: Counter[str] = Counter()
    for label in sorted(tests):
        for result in results[label]:
            counts += count_result(result)
        if not results[label]:
            print(f"{label}: {'skipped' if label in incompatible else 'produced no result'}")
            counts["skipped" if label in incompatible else "failed"] += 1
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path, help="written by Bazel's --build_event_json_file")
    parser.add_argument("--bazel-status", type=int, default=0)
    parser.add_argument("--check-statuses", type=int, nargs="*", default=[], help="of other checks")
    parser.add_argument("--failed-linters", type=int, default=0)
    arguments = parser.parse_args()

    # A Bazel that was killed leaves half a line at the end.
    lines = arguments.events.read_text().split("\n")[:-1]
    counts = count_tests([json.loads(line) for line in lines])
    if not counts["failed"] and (arguments.bazel_status != 0 or not counts["passed"]):
        counts["failed"] = 1
    counts["failed"] += arguments.failed_linters
    for status in arguments.check_statuses:
        if status != 0:
            counts["skipped" if status == SKIPPED_STATUS else "failed"] += 1

    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
