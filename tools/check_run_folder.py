"""Opens a run folder with the programs that its files are meant for.

TensorBoard must read the figures that metrics.jsonl has, each once. If torchvision has the model,
it must load every weight file with strict=True. Needs tensorboard, torchvision and safetensors.
"""

import argparse
import json
import math
import sys
from pathlib import Path

import torchvision
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

# Each tag's kind of line in metrics.jsonl, and its key there.
TAGS = {
    "train/loss": ("step", "loss"),
    "train/lr": ("step", "lr"),
    "eval/loss": ("epoch", "eval_loss"),
    "eval/top1": ("epoch", "top1"),
    "eval_ema/top1": ("epoch", "ema_top1"),
}


def check_events(run: Path) -> None:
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


def check_weights(run: Path) -> None:
    options = json.loads((run / "manifest.json").read_text())["options"]
    if options["model"] not in torchvision.models.list_models() or options["small-stem"]:
        print("torchvision does not have this model")
        return
    for path in sorted(run.glob("levels/*/model*.safetensors")):
        state = load_file(path)
        classes = len(state["fc.bias" if "fc.bias" in state else "heads.head.bias"])
        model = torchvision.models.get_model(options["model"], num_classes=classes)
        model.load_state_dict(state, strict=True)
        print(f"{path}: torchvision loads it with strict=True")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    check_events(run)
    check_weights(run)


if __name__ == "__main__":
    main()
