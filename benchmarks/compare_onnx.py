"""Exports each level of a run on photos, and gives its size, speed and accuracy in ONNX Runtime."""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path

from speed.onnx_runtime import export, milliseconds
from speed.processes import take_turns
from torchvision import datasets, transforms

TURNS = 200


def prepared_photos(folder: Path, metadata: dict[str, str]) -> datasets.ImageFolder:
    """Goes by the file's metadata alone, as whoever deploys it would."""
    interpolation = transforms.InterpolationMode(metadata["interpolation"])
    steps = [
        transforms.Resize(json.loads(metadata["val_resize_size"]), interpolation),
        transforms.CenterCrop(json.loads(metadata["val_crop_size"])),
        transforms.ToTensor(),
        transforms.Normalize(json.loads(metadata["mean"]), json.loads(metadata["std"])),
    ]
    return datasets.ImageFolder(folder, transforms.Compose(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coppice", required=True, type=Path)
    parser.add_argument("--run", required=True, type=Path, help="a finished run's folder")
    parser.add_argument("--data", required=True, type=Path, help="its test photos, as CLASS/*")
    args = parser.parse_args()

    sessions, megabytes = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for level in sorted((args.run / "levels").iterdir()):
            file = Path(scratch) / f"{level.name}.onnx"
            sessions[level.name] = export(args.coppice, level, file)
            megabytes[level.name] = file.stat().st_size / 1e6

    metadata = sessions["00"].get_modelmeta().custom_metadata_map
    names = json.loads(metadata["class_names"])
    photos = prepared_photos(args.data, metadata)
    samples = [(image[None].numpy(), photos.classes[label]) for image, label in photos]
    turns = {level: partial(milliseconds, each, samples[0][0]) for level, each in sessions.items()}
    times = take_turns(TURNS, turns)

    print("| Level | Top-1 | ONNX file | One image |\n|---|---|---|---|")
    for level, session in sessions.items():
        top1 = statistics.mean(
            names[session.run(None, {"images": image})[0].argmax()] == name
            for image, name in samples
        )
        median = statistics.median(times[level])
        print(f"| {level} | {top1:.2%} | {megabytes[level]:.1f} MB | {median:.1f} ms |")


if __name__ == "__main__":
    main()
