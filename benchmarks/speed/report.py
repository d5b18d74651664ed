"""The Markdown table."""

import statistics

from speed.results import Line, Result

COLUMNS = ["Work", "Coppice", "Against", "Ratio", "Target", "Verdict", "Of FMA peak", "Note"]


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 20 else 2}f}"


def spread(values: list[float], unit: str) -> str:
    middle = number(statistics.median(values)) + unit
    low, high = number(min(values)), number(max(values))
    return middle if low == high else f"{middle} ({low} to {high})"


def cells_of(line: Line, result: Result) -> list[str]:
    unit = line.unit if line.unit == "%" else f" {line.unit}"
    sign, bound = ("≤", line.at_most) if line.at_least is None else ("≥", line.at_least)
    verdict = {True: "met", False: "**missed**", None: ""}[line.is_met()]
    rate = line.flops / statistics.median(line.ours) * 1000 if line.flops else 0
    return [
        line.work,
        spread(line.ours, unit),
        f"{line.against}: {spread(line.theirs, unit)}" if line.theirs else "",
        spread(line.outcomes(), "×") if line.theirs else "",
        "" if bound is None else f"{sign} {bound:g}{'×' if line.theirs else unit}",
        "too small to say" if result.context["is_tiny"] else verdict,
        f"{rate / result.context['peak_flops']:.0%}" if rate else "",
        line.note,
    ]


def markdown(results: dict[str, Result], missing: list[str]) -> str:
    settings: dict[str, list[str]] = {}
    for name, result in results.items():
        settings.setdefault(result.context["setting"], []).append(name)
    text = [
        setting + (f" (rows {', '.join(names)})." if len(settings) > 1 else ".")
        for setting, names in settings.items()
    ]
    peaks = [result.context["peak_flops"] / 1e9 for result in results.values()]
    text += [
        f"The FMA peak, measured after each row, is {spread(peaks, ' GFLOP/s')}. Shares of it",
        "count the live weights of convolutions and linear layers, as direct products use them.",
        "Figures are medians over the rounds, with the range in brackets. A ratio is the median of",
        "the rounds' own ratios; where its target is a least value, higher is better.",
        "",
    ]
    rows = [cells_of(line, result) for result in results.values() for line in result.lines]
    text += ["| " + " | ".join(cells) + " |" for cells in [COLUMNS, ["---"] * len(COLUMNS), *rows]]
    if missing:
        text += ["", f"Not measured: {', '.join(missing)}."]
    return "\n".join(text) + "\n"
