"""Opens a run folder with the programs that its files are meant for.

TensorBoard must read the figures that metrics.jsonl has, each once. If torchvision has the model,
it must load every weight file with strict=True. Needs tensorboard, torchvision and safetensors.

With --pruned-vit, it prunes a small ViT instead, and runs the manual's code that takes a level to
PyTorch. torchvision's ViT must then predict as Coppice does. This needs no tensorboard.
"""

import argparse
import contextlib
import csv
import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file

MANUAL = Path(__file__).resolve().parent.parent / "docs/experiments.md"

# Each tag's kind of line in metrics.jsonl, and its key there.
TAGS = {
    "train/loss": ("step", "loss"),
    "train/lr": ("step", "lr"),
    "eval/loss": ("epoch", "eval_loss"),
    "eval/top1": ("epoch", "top1"),
    "eval_ema/top1": ("epoch", "ema_top1"),
}


def check_events(run: Path) -> None:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(run / "tensorboard"), {"scalars": 0}).Reload()
    for tag, (kind, key) in TAGS.items():
        wanted = [line[key] for line in lines if line["kind"] == kind and key in line]
        found = events.Scalars(tag) if wanted else []
        steps = [event.step for event in found]
        if len(found) != len(wanted) or steps != sorted(set(steps)):
            sys.exit(f"{tag}: {len(wanted)} values were logged, and TensorBoard has steps {steps}")
        for event, value in zip(found, wanted, strict=True):
            if not math.isclose(event.value, value, rel_tol=1e-6):
                sys.exit(f"{tag}: TensorBoard has {event.value} at step {event.step}, not {value}")
        print(f"{tag}: TensorBoard reads all {len(found)} values")


def load_level(path: Path) -> dict[str, torch.Tensor]:
    """A compact file is unpacked as docs/formats.md describes it."""
    state: dict[str, torch.Tensor] = load_file(path)
    if state.pop("compact_format", None) is None:
        return state
    for name in [key.removesuffix(".bits") for key in state if key.endswith(".bits")]:
        values = state.pop(f"{name}.values")
        weight = values.new_zeros(state.pop(f"{name}.shape").tolist())
        bits = state.pop(f"{name}.bits")[:, None] >> torch.arange(8) & 1
        weight.view(-1)[bits.flatten()[: weight.numel()].bool()] = values
        state[name] = weight
    return state


def check_weights(run: Path) -> None:
    options = json.loads((run / "manifest.json").read_text())["options"]
    if options["model"] not in torchvision.models.list_models() or options["small-stem"]:
        print("torchvision does not have this model")
        return
    for path in sorted(run.glob("levels/*/model*.safetensors")):
        state = load_level(path)
        classes = len(state["fc.bias" if "fc.bias" in state else "heads.head.bias"])
        model = torchvision.models.get_model(options["model"], num_classes=classes)
        model.load_state_dict(state, strict=True)
        print(f"{path}: torchvision loads it with strict=True")


def manuals_snippet() -> str:
    section = MANUAL.read_text().partition("\n## Export and import\n")[2].partition("\n## ")[0]
    blocks: list[str] = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    if len(blocks) != 1:
        sys.exit(f"{MANUAL}: 'Export and import' has {len(blocks)} Python blocks, not one")
    return blocks[0]


def check_pruned_vit(coppice: Path) -> None:
    """Works in the current folder. The manual's code names level 5."""
    torch.manual_seed(0)
    images = {}
    for label in range(3):
        Path(f"set/{label}").mkdir(parents=True)
        for number in range(4):
            pixels = torch.randint(128, (3, 8, 8), dtype=torch.uint8)
            pixels[label] += 64
            torchvision.io.write_png(pixels, f"set/{label}/{number}.png")
            images[f"{label}/{number}.png"] = (pixels / 255 - 0.5) / 0.25
    for command in (
        "prune --model vit_mini_4 --data set --mean 0.5 --std 0.25 --levels 5 --epochs 3"
        " --optimizer adamw --lr 0.001 --ranks 1 --out run",
        "eval --weights run/levels/05 --data set --val-fraction 0 --predictions all.csv",
    ):
        subprocess.run([coppice, *command.split()], check=True, stdout=subprocess.DEVNULL)

    model = torchvision.models.VisionTransformer(
        8, patch_size=4, num_layers=6, num_heads=4, hidden_dim=128, mlp_dim=256, num_classes=3
    )
    with contextlib.chdir("run"):
        exec(manuals_snippet(), {"model": model})
    buffers = dict(model.named_buffers())
    for name, mask in load_file("run/levels/05/masks.safetensors").items():
        if f"{name}_mask" not in buffers or not buffers[f"{name}_mask"].bool().equal(mask.bool()):
            sys.exit(f"{name}: the manual's code does not give it the level's mask")

    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    batch = torch.stack([images["/".join(Path(row["sample"]).parts[-2:])] for row in rows])
    with torch.no_grad():
        chances = model.eval()(batch).softmax(1)
    for row, theirs in zip(rows, chances.tolist(), strict=True):
        found, wanted = theirs[int(row["prediction"])], float(row["confidence"])
        if not math.isclose(found, wanted, abs_tol=1e-5):
            sys.exit(f"{row['sample']}: PyTorch's confidence is {found:.6f}, not {wanted}")
    print(f"pruned ViT: by the manual's code, PyTorch has our confidence on all {len(rows)} images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("run", type=Path, nargs="?")
    what.add_argument("--pruned-vit", type=Path, metavar="COPPICE", help="the program's path")
    arguments = parser.parse_args()
    if arguments.run:
        check_events(arguments.run)
        check_weights(arguments.run)
    else:
        coppice = arguments.pruned_vit.resolve()
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            check_pruned_vit(coppice)


if __name__ == "__main__":
    main()
