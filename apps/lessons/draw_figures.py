"""Runs each lesson, and draws what it prints. tools/lesson-figures calls this."""

import csv
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

Rows = list[dict[str, str]]
BLUE, RED, GREEN = "#cfe2f3", "#f4c7c3", "#cde9cd"


def column(rows: Rows, name: str) -> list[float]:
    return [float(row[name]) for row in rows]


def ring(rows: Rows) -> Figure:
    figure, panels = plt.subplots(1, 7, figsize=(11, 2.1), sharey=True, layout="constrained")
    titles = ["start", *(f"{half} {n}" for half in ("reduce-scatter", "all-gather") for n in "123")]
    for number, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        sums = [row["sum"].zfill(4) for row in rows if int(row["round"]) == number]
        terms = [[text.count("1") for text in sums[i : i + 4]] for i in range(0, 16, 4)]
        panel.pcolormesh(range(4), range(4), terms, cmap="Blues", vmin=0.5, vmax=7)
        for i, text in enumerate(sums):
            panel.text(i % 4, i // 4, text, ha="center", va="center", fontsize=7)
        panel.set(title=title, xlabel="chunk", xticks=range(4), yticks=range(4), ylim=(3.5, -0.5))
    panels[0].set_ylabel("rank")
    return figure


def curves(rows: Rows, y_label: str) -> Figure:
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    x_name, *names = rows[0]
    for name in names:
        axes.plot(column(rows, x_name), column(rows, name), marker=".", label=name)
    axes.set(xlabel=x_name, ylabel=y_label)
    axes.legend()
    return figure


def naive(rows: Rows) -> Figure:
    figure = curves(rows, "largest difference from one process's weights")
    figure.axes[0].set_yscale("log")
    return figure


def buckets(rows: Rows) -> Figure:
    figure = curves(rows, "milliseconds until the last sum ends")
    axes = figure.axes[0]
    axes.set_xscale("log", base=2)
    axes.set_xticks(column(rows, "buckets"), [row["buckets"] for row in rows])
    axes.set_ylim(bottom=0)
    return figure


def deadlock(rows: Rows) -> Figure:
    lanes: dict[str, list[str]] = {}
    for row in rows:
        lanes.setdefault(f"{row['scene']}: rank {row['rank']}", []).append(row["event"])
    figure, axes = plt.subplots(figsize=(8.5, 4), layout="constrained")
    for y, events in enumerate(lanes.values()):
        for x, event in enumerate(events):
            colour, text = (GREEN if event == "done" else BLUE), event
            if event.startswith("error"):
                colour, text = RED, "error: " + ("disagree" if "disagree" in event else "timeout")
            axes.barh(y, 0.96, left=x, color=colour)
            axes.text(x + 0.48, y, text, ha="center", va="center", fontsize=8)
    axes.set_yticks(range(len(lanes)), list(lanes))
    axes.set(xticks=[], xlabel="each rank's calls, in order", ylim=(len(lanes) - 0.4, -0.6))
    return figure


def memory(rows: Rows, labels: list[str]) -> Figure:
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    below = [0.0] * len(rows)
    for name in ("parameters", "gradients", "optimizer"):
        sizes = [size / 2**20 for size in column(rows, name)]
        axes.bar(labels, sizes, bottom=below, label=name)
        below = [a + b for a, b in zip(below, sizes, strict=True)]
    axes.set(xlabel="ranks", ylabel="MiB in each rank, between steps")
    axes.legend()
    return figure


def sharding(rows: Rows) -> Figure:
    return memory(rows, [f"{row['ranks']}\nloss {float(row['loss']):.4f}" for row in rows])


def teardown(rows: Rows) -> Figure:
    figure, panels = plt.subplots(1, 4, figsize=(9, 2.6), sharey=True, layout="constrained")
    stages = [row["ended"] if i == 0 else f"after {row['ended']}" for i, row in enumerate(rows)]
    for panel, name in zip(panels, list(rows[0])[1:], strict=True):
        unit = 2**20 if name.endswith("bytes") else 1
        panel.barh(stages, [value / unit for value in column(rows, name)])
        panel.set_title(name.replace("bytes", "MiB"))
        panel.xaxis.get_major_locator().set_params(integer=True)
    panels[0].invert_yaxis()
    return figure


def zero(rows: Rows) -> Figure:
    return memory(rows, [row["ranks"] for row in rows])


def compression(rows: Rows) -> Figure:
    figure = curves(rows, "mean squared error of the weights")
    figure.axes[0].set_yscale("log")
    return figure


def tensor(rows: Rows) -> Figure:
    figure, axes = plt.subplots(figsize=(6, 2.6), layout="constrained")
    axes.bar([row["ranks"] for row in rows], [size / 2**10 for size in column(rows, "weights")])
    axes.set(xlabel="ranks", ylabel="KiB of weights in each rank")
    return figure


def pipeline(rows: Rows) -> Figure:
    figure, panels = plt.subplots(2, figsize=(8.5, 3.6), sharex=True, layout="constrained")
    for panel, title in zip(panels, ("GPipe", "1F1B"), strict=True):
        for row in (row for row in rows if row["schedule"] == title):
            stage, begin, end = int(row["stage"]), int(row["begin"]), int(row["end"])
            colour = BLUE if row["pass"] == "F" else GREEN
            panel.barh(stage, end - begin, left=begin, color=colour, edgecolor="white")
            label = row["pass"] + row["microbatch"]
            panel.text((begin + end) / 2, stage, label, ha="center", va="center", fontsize=8)
        panel.set(title=title, ylabel="stage", yticks=range(4), ylim=(3.5, -0.5))
    panels[1].set_xlabel("time")
    return figure


def main() -> None:
    built, pages = Path(sys.argv[1]), Path(sys.argv[2])
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lessons", "font.size": 9})
    lessons: list[Callable[[Rows], Figure]] = [ring, naive, buckets, deadlock, sharding, teardown]
    lessons += [zero, compression, tensor, pipeline]
    for draw in lessons:
        program = built / draw.__name__
        output = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout
        figure = draw(list(csv.DictReader(output.splitlines())))
        figure.savefig(pages / f"{draw.__name__}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
