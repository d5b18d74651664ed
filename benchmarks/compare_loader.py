"""Runs Coppice's loader and PyTorch's DataLoader in turns, and prints a Markdown table.

Both have the same cores, a worker for each, and the same photos in the page cache. Each makes
shuffled fp32 batches by random resized crop, flip and normalisation. PyTorch reads the folder.
Coppice reads the folder, and then each kind of pack made of it.
"""

import argparse
import itertools
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import Run, StepFailed, cpu_name, measure, median_and_range, positive, print_table

PYTORCH_LOADER = [sys.executable, str(Path(__file__).with_name("pytorch_loader.py"))]
PEER = "PyTorch, folder"
PACKS = ["--records jpeg", "--records raw"]


def link_photos(source: Path, count: int, folder: Path) -> None:
    """Fills two classes with `count` links. They repeat if there are too few photos."""
    photos = (
        Path(parent, name).absolute()
        for parent, _, names in os.walk(source, followlinks=True)
        for name in sorted(names)
        if name.lower().endswith((".jpg", ".jpeg")) and not name.startswith(".")
    )
    chosen = list(itertools.islice(itertools.cycle(photos), count))
    if not chosen:
        sys.exit(f"--data: there is no .jpg or .jpeg file under {source}. Give a folder of photos.")
    for number, photo in enumerate(chosen):
        link = folder / str(number % 2) / f"{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photo)


def prepare(arguments: argparse.Namespace, scratch: Path) -> dict[str, list[str]]:
    """Makes the data, and gives each contestant's command."""
    root = scratch / "photos"
    folder = root / "train"
    link_photos(arguments.data, arguments.images, folder)
    link_photos(arguments.data, 1, root / "val")  # A lone split would be packed for scoring.
    flags = [
        *("--image-size", str(arguments.image_size), "--batch-size", str(arguments.batch_size)),
        *("--workers", str(arguments.workers), "--epochs", str(arguments.epochs)),
        *("--auto-augment", arguments.auto_augment),
    ]
    ours = [arguments.coppice, "bench", "loader", *flags, f"--train-limit={arguments.images}"]
    commands = {
        PEER: [*PYTORCH_LOADER, *flags, "--data", str(folder)],
        "Coppice, folder": [*ours, "--json", "--data", str(folder)],
    }
    for number, settings in enumerate(arguments.pack or PACKS):
        pack = scratch / f"{number}.pack"
        command = [arguments.coppice, "pack", str(root), str(pack), *shlex.split(settings)]
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
            raise StepFailed(f"{shlex.join(command)}: failed")
        kib = pack.stat().st_size / arguments.images / 1024
        name = f"Coppice, `pack {settings}`, {kib:.0f} KiB an image"
        commands[name] = [*ours, "--json", "--data", str(pack)]
    return commands


def run_in_turns(commands: dict[str, list[str]], rounds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for turn in range(rounds):
        for name in reversed(commands) if turn % 2 else commands:
            runs[name].append(measure(commands[name], threads=1))
            print(f"round {turn + 1}: {name}: {runs[name][-1].speed:.0f} images/s", file=sys.stderr)
    return runs


def table_row(name: str, runs: list[Run], peer_speed: float) -> dict[str, str]:
    memory = runs[0].report.get("epoch_private_bytes", [])
    return {
        "loader": name,
        "images/s": median_and_range(runs),
        "ratio": f"{statistics.median(run.speed for run in runs) / peer_speed:.2f}",
        "private MiB after each epoch": ", ".join(f"{size / 2**20:.0f}" for size in memory),
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coppice", required=True, help="the coppice binary")
    parser.add_argument("--data", required=True, type=Path, help="any folder with JPEG photos")
    cores = len(os.sched_getaffinity(0))
    defaults = {"images": 512 * cores, "image-size": 224, "batch-size": 64, "workers": cores}
    for flag, default in (defaults | {"epochs": 3, "rounds": 3}).items():
        parser.add_argument(f"--{flag}", type=positive, default=default, help=f"default: {default}")
    parser.add_argument("--auto-augment", choices=["none", "ta_wide"], default="none")
    parser.add_argument(
        "--pack", action="append", metavar="FLAGS", help=f"of one pack to time; default: {PACKS}"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            runs = run_in_turns(prepare(arguments, Path(scratch)), arguments.rounds)
    except (StepFailed, OSError) as error:
        sys.exit(str(error))
    print(
        f"PyTorch {runs[PEER][0].report['version']}; {cpu_name()}; {arguments.images} photos at "
        f"{arguments.image_size} px; workers: {arguments.workers}; rounds: {arguments.rounds}.\n"
        "Figures are medians over the rounds, with the range in brackets.\n"
    )
    peer_speed = statistics.median(run.speed for run in runs[PEER])
    print_table([table_row(name, done, peer_speed) for name, done in runs.items()])


if __name__ == "__main__":
    main()
