"""The peer of `coppice bench loader`: torchvision's ImageFolder behind a DataLoader.

It applies the training transforms of torchvision's classification reference, on Pillow. The workers
last from epoch to epoch, and the first epoch is not counted. It prints one JSON object.
"""

import argparse
import json
import statistics
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def training_transform(arguments: argparse.Namespace) -> transforms.Compose:
    steps = [transforms.RandomResizedCrop(arguments.image_size), transforms.RandomHorizontalFlip()]
    if arguments.auto_augment == "ta_wide":
        bilinear = transforms.InterpolationMode.BILINEAR
        steps.append(transforms.TrivialAugmentWide(interpolation=bilinear))
    steps += [
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], inplace=True),
    ]
    return transforms.Compose(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder of class folders")
    for flag in ("--image-size", "--batch-size", "--workers", "--epochs"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--auto-augment", choices=["none", "ta_wide"], default="none")
    arguments = parser.parse_args()

    images = datasets.ImageFolder(arguments.data, training_transform(arguments))
    loader = DataLoader(
        images,
        arguments.batch_size,
        shuffle=True,
        num_workers=arguments.workers,
        persistent_workers=True,
    )
    seconds = []
    for _ in range(arguments.epochs):
        start = time.perf_counter()
        for _batch in loader:
            pass
        seconds.append(time.perf_counter() - start)
    speed = len(images) / statistics.mean(seconds[1:] or seconds)
    print(json.dumps({"version": torch.__version__, "images_per_second": speed}))


if __name__ == "__main__":
    main()
