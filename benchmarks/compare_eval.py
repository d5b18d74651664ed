"""Sets `coppice eval` against PyTorch, with the same published weights on the same photos.

Each side decodes and resizes the photos itself, and their top-1 classes are compared. Then both are
given PyTorch's input tensor, and their logits are compared. It fails below 99% agreement, or if a
logit differs by more than 1e-3. Build //apps:coppice and //apps/examples:logits first.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch import Tensor
from torchvision import transforms

BINARIES = Path(__file__).parent.parent / "bazel-bin/apps"
LEAST_AGREEMENT = 0.99
LARGEST_DIFFERENCE = 1e-3
BATCH = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="such as resnet18")
    parser.add_argument("--weights", required=True, type=Path, help="a safetensors file")
    parser.add_argument("--data", required=True, type=Path, help="a folder with val/CLASS/*")
    parser.add_argument("--classes", type=Path, help="all of the model's, if val/ lacks some")
    return parser.parse_args()


def coppice_predictions(args: argparse.Namespace, scratch: Path) -> list[int]:
    table = scratch / "predictions.csv"
    command = [BINARIES / "coppice", "eval", "--model", args.model, "--weights", args.weights]
    command += ["--data", args.data, "--predictions", table, "--batch-size", str(BATCH)]
    command += ["--classes", args.classes] if args.classes else []
    subprocess.run(command, check=True)
    with table.open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: Path(row["sample"]).parts)
    return [int(row["prediction"]) for row in rows]


def coppice_logits(args: argparse.Namespace, images: Tensor, scratch: Path) -> Tensor:
    inputs, outputs = scratch / "images.safetensors", scratch / "logits.safetensors"
    save_file({"images": images}, inputs)
    depth = args.model.removeprefix("resnet")
    subprocess.run([BINARIES / "examples/logits", depth, args.weights, inputs, outputs], check=True)
    logits: Tensor = load_file(outputs)["logits"]
    return logits


def main() -> int:
    args = parse_arguments()
    state = load_file(args.weights)
    model = torchvision.models.get_model(args.model, num_classes=len(state["fc.bias"])).eval()
    model.load_state_dict(state, strict=True)
    prepare = transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    photos = torchvision.datasets.ImageFolder(args.data / "val", prepare)
    photos.samples.sort(key=lambda sample: Path(sample[0]).parts)

    expected: list[int] = []
    difference = torch.tensor(0.0)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        predicted = coppice_predictions(args, Path(folder))
        for images, _ in torch.utils.data.DataLoader(photos, BATCH):
            logits = model(images)
            expected += logits.argmax(1).tolist()
            error = (coppice_logits(args, images, Path(folder)) - logits).abs().max()
            difference = torch.maximum(difference, error)  # Unlike max(), it keeps a NaN.

    same = sum(ours == theirs for ours, theirs in zip(predicted, expected, strict=True))
    print(f"{args.model}: PyTorch's top-1 class on {same} of {len(expected)} photos")
    print(f"{args.model}: logits from the same tensor differ by at most {float(difference):.1e}")
    agrees = same >= LEAST_AGREEMENT * len(expected) and difference <= LARGEST_DIFFERENCE
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
