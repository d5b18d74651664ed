"""Holds channel pruning and ONNX export against the programs that users take the results to.

ONNX's checker must accept each export, and ONNX Runtime must give Coppice's outputs. On the
ResNets, groups, kept channels and FLOPs must be Torch-Pruning's, and the manual's code must load a
cut level into torchvision's model. tools/check-all installs what this needs, and runs it.
"""

import argparse
import contextlib
import copy
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnxruntime
import torch
import torch_pruning
import torchvision
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file
from torch import nn

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "benchmarks"))
from pytorch_models import make_model  # noqa: E402

SIDE = 32
CLASSES = ["ash", "hazel", "willow"]
TOLERANCE = 1e-4


def require(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(complaint)


def run(*command: object, **variables: str) -> None:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
    require(done.returncode == 0, f"{' '.join(words)}:\n{done.stdout}{done.stderr}")


def manuals_code(page: str, heading: str) -> str:
    section = (ROOT / "docs" / page).read_text().partition(f"\n## {heading}\n")[2]
    blocks: list[str] = re.findall(r"```python\n(.*?)```", section.partition("\n## ")[0], re.DOTALL)
    require(len(blocks) == 1, f"{page}: '{heading}' has {len(blocks)} Python blocks, not one")
    return blocks[0]


def gap_in_onnx_runtime(file: Path, inputs: numpy.ndarray, wanted: numpy.ndarray) -> float:
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    (found,) = session.run(None, {session.get_inputs()[0].name: inputs})
    require(found.shape == wanted.shape, f"{file}: gives {found.shape}, not {wanted.shape}")
    gap = float(numpy.abs(found - wanted).max())
    require(gap <= TOLERANCE, f"{file}: ONNX Runtime's outputs are {gap:.3g} from ours")
    return gap


def check_ops_and_random_graphs(built: Path) -> None:
    Path("cases").mkdir()
    run(built / "tests/nn/onnx_test", COPPICE_ONNX_CASES="cases")
    files = sorted(Path("cases").glob("*.onnx"))
    require(files, "onnx_test saved no case")
    gaps = []
    for file in files:
        case = load_arrays(file.with_suffix(".safetensors"))
        gaps.append(gap_in_onnx_runtime(file, case["input"], case["output"]))
    print(f"{len(files)} ops and graphs: ONNX Runtime is within {max(gaps):.1e}")


def write_images() -> None:
    for label, name in enumerate(CLASSES):
        Path(f"set/{name}").mkdir(parents=True)
        for number in range(8):
            pixels = torch.randint(128, (3, SIDE, SIDE), dtype=torch.uint8)
            pixels[label] += 64
            torchvision.io.write_png(pixels, f"set/{name}/{number}.png")


def prune(coppice: Path, model: str, out: str, *flags: object) -> None:
    job = "--data set --epochs 1 --batch-size 8 --optimizer adamw --lr 1e-4 --ranks 1"
    run(coppice, "prune", "--model", model, *job.split(), "--out", out, *flags)


def check_export(built: Path, level: Path, model: nn.Module | None) -> float:
    """`model` has the level's weights, if PyTorch has one like it."""
    file = level.with_suffix(".onnx")
    run(built / "apps/coppice", "export", level, file)
    run(built / "apps/coppice", "predict", "--weights", level, "set", "--predictions", "all.csv")
    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    card = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    mean, deviation = (numpy.array(json.loads(card[key])) for key in ("mean", "std"))
    pixels = numpy.stack([numpy.asarray(Image.open(row["sample"])) for row in rows]) / 255
    images = ((pixels - mean) / deviation).astype("float32").transpose(0, 3, 1, 2).copy()

    (logits,) = onnxruntime.InferenceSession(file).run(None, {"images": images})
    for row, chances in zip(rows, torch.from_numpy(logits).softmax(1).tolist(), strict=True):
        found = chances[json.loads(card["class_names"]).index(row["prediction"])]
        require(abs(found - float(row["confidence"])) < TOLERANCE, f"{file}: {row} has {found}")
    if model is not None:
        logits = model.eval()(torch.from_numpy(images)).detach().numpy()
    return gap_in_onnx_runtime(file, images, logits)


def multiplications(model: nn.Module) -> int:
    """Torch-Pruning's count, of the layers that Coppice counts."""
    example = torch.zeros(1, 3, SIDE, SIDE)
    _, _, counts, _ = torch_pruning.utils.count_ops_and_params(model, example, layer_wise=True)
    # It adds one for each bias.
    weights = sum(n for layer, n in counts.items() if isinstance(layer, nn.Conv2d | nn.Linear))
    return int(weights) - len(CLASSES)


def check_resnet(built: Path, name: str, ratio: float) -> None:
    out = Path(f"{name}-{ratio}")
    prune(built / "apps/coppice", name, str(out), "--levels", 0)
    dense = make_model(name, len(CLASSES))
    dense.load_state_dict(load_file(out / "levels/00/model.safetensors"))
    theirs = copy.deepcopy(dense).eval()
    importance = torch_pruning.importance.GroupMagnitudeImportance()
    pruner = torch_pruning.pruner.BasePruner(
        theirs,
        torch.zeros(1, 3, SIDE, SIDE),
        importance,
        pruning_ratio=ratio,
        ignored_layers=[theirs.fc],
    )
    # All groups are scored on the dense model, before any is cut.
    groups = list(pruner.step(interactive=True))
    names = {layer: layer_name for layer_name, layer in theirs.named_modules()}
    removed: dict[tuple[str, int], list[int]] = {}
    for group in groups:
        for member, places in group:
            if member.target.module in names and hasattr(member.target.module, "weight"):
                axis = 0 if pruner.DG.is_out_channel_pruning_fn(member.handler) else 1
                removed[f"{names[member.target.module]}.weight", axis] = sorted(places)
        group.prune()
    flops = multiplications(theirs) / multiplications(dense)

    run(built / "apps/coppice", "prune", "--resume", out, "--flops", flops + 1e-9, "--round-to", 4)
    with safe_open(out / "levels/01/model.safetensors", "pt") as level:
        kept = json.loads(level.metadata()["model_card"])["kept_channels"]
    ours = {
        (tensor, axis): [place for place, flag in enumerate(flags) if flag == "0"]
        for tensor, axes in kept.items()
        for axis, flags in enumerate(axes)
        if flags and tensor.endswith("weight")
    }
    differing = [key for key in ours.keys() | removed.keys() if ours.get(key) != removed.get(key)]
    require(not differing, f"{out}: Torch-Pruning cuts other channels from {sorted(differing)}")
    rows = list(csv.DictReader((out / "levels.csv").read_text().splitlines()))
    require(abs(float(rows[1]["remaining_flops"]) - flops) < 1e-6, f"{out}: theirs is {flops}")
    parameters = sum(parameter.numel() for parameter in theirs.parameters())
    require(int(rows[1]["parameters"]) == parameters, f"{out}: theirs has {parameters} parameters")

    cut = make_model(name, len(CLASSES))
    with contextlib.chdir(out):
        exec(manuals_code("channels.md", "In PyTorch"), {"model": cut})
    gaps = [
        check_export(built, out / f"levels/0{i}", model) for i, model in enumerate([dense, cut])
    ]
    print(
        f"{name} at {flops:.2%} of its FLOPs: {len(groups)} groups, as Torch-Pruning cuts them; "
        f"ONNX Runtime is within {max(gaps):.1e} of PyTorch"
    )


def check_vit(built: Path) -> None:
    prune(built / "apps/coppice", "vit_mini_4", "vit", "--flops", 0.5, "--lr", 1e-3)
    for level in (Path("vit/levels/00"), Path("vit/levels/01")):
        full = level.with_suffix(".safetensors")
        run(built / "apps/coppice", "export", level, full, "--form", "full-size")
        model = torchvision.models.VisionTransformer(SIDE, 4, 6, 4, 128, 256, num_classes=3)
        model.load_state_dict(load_file(full))
        print(f"{level}: ONNX Runtime is within {check_export(built, level, model):.1e} of PyTorch")


def check_tutorial(built: Path) -> None:
    Path("my-photos/val/cat").mkdir(parents=True)
    photo = "my-photos/val/cat/003.jpg"
    Image.open("set/ash/0.png").resize((90, 70)).save(photo)
    sizes = ["--train-crop-size", 24, "--val-resize-size", 28, "--interpolation", "bicubic"]
    prune(built / "apps/coppice", "resnet20", "mine", "--flops", 0.5, *sizes)
    run(built / "apps/coppice", "export", "mine/levels/01", "mine.onnx")
    run(
        built / "apps/coppice",
        "predict",
        "--weights",
        "mine/levels/01",
        photo,
        "--predictions",
        "one.csv",
    )
    (row,) = csv.DictReader(Path("one.csv").read_text().splitlines())
    names: dict[str, Any] = {}
    exec(manuals_code("tutorial.md", "5. Use it anywhere"), names)
    found = float(torch.from_numpy(names["logits"]).softmax(1).max())
    require(abs(found - float(row["confidence"])) < TOLERANCE, f"tutorial: {found} is not {row}")
    print("The tutorial's code has our confidence")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", type=Path, help="Bazel's bazel-bin")
    built = parser.parse_args().built.resolve()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        check_ops_and_random_graphs(built)
        write_images()
        for name, ratio in [
            ("resnet20", 0.25),
            ("resnet20", 0.5),
            ("resnet18", 0.5),
            ("resnet50", 0.25),
        ]:
            check_resnet(built, name, ratio)
        check_vit(built)
        check_tutorial(built)


if __name__ == "__main__":
    main()
