"""Holds one PyTorch model, compiled at most once, and times its step whenever it is asked to.

Each line of stdin is a JSON request, and gets a JSON line in answer:

    {"mode": "eager", "steps": 3, "level": ""}  ->  {"step_seconds": [...]}

`level` is a folder of a Coppice run, whose widths, weights and masks the step then has.
"""

import argparse
import json
import os
import sys
from typing import Any

import torch
from pytorch_models import make_model, usual_classes
from pytorch_step import fastest_sgd, make_sgd, time_calls
from safetensors.torch import load_file
from torch import nn

CPU = torch.device("cpu")


class Worker:
    def __init__(self, arguments: argparse.Namespace) -> None:
        classes = usual_classes(arguments.model)
        self.forward_only: bool = arguments.forward_only
        self.body = make_model(arguments.model, classes).to(memory_format=torch.channels_last)
        # A level may have other classes. Kept apart, its last layer needs no new compilation.
        head = next(name for name in ("fc", "heads", "classifier") if hasattr(self.body, name))
        self.head = getattr(self.body, head)
        setattr(self.body, head, nn.Identity())
        side = arguments.image_size
        self.images = torch.randn(arguments.batch_size, side, side, 3).permute(0, 3, 1, 2)
        self.labels = torch.randint(10, (arguments.batch_size,))
        self.level = ""
        self.pruned: list[torch.Tensor] = []
        self.masks: list[torch.Tensor] = []
        self.warm: set[str] = set()
        if self.forward_only:
            from torch.fx.experimental.optimization import fuse

            self.body.eval()
            self.modes = {
                "eager": fuse(self.body).to(memory_format=torch.channels_last),  # Folds the norms.
                "compile": torch.compile(self.body, options={"freezing": True}),
            }
        else:
            self.modes = {"eager": self.body, "compile": torch.compile(self.body)}
            self.sgd = fastest_sgd(self.body, CPU)
            self.optimizer = make_sgd(nn.Sequential(self.body, self.head), self.sgd)

    def load(self, level: str) -> None:
        state = load_file(f"{level}/model.safetensors")
        classes, features = state["fc.weight"].shape
        self.head = nn.Linear(features, classes)
        self.head.load_state_dict({name: state.pop(f"fc.{name}") for name in ("weight", "bias")})
        for name, tensor in self.body.state_dict(keep_vars=True).items():
            if tensor.shape != state[name].shape:  # It has lost channels.
                tensor.data = state[name]
                tensor.grad = None
        self.body.to(memory_format=torch.channels_last).load_state_dict(state)
        self.optimizer = make_sgd(nn.Sequential(self.body, self.head), self.sgd)
        weights = dict(self.body.named_parameters()) | {"fc.weight": self.head.weight}
        masks = {n: m for n, m in load_file(f"{level}/masks.safetensors").items() if not m.all()}
        self.pruned = [weights[name].detach() for name in masks]
        self.masks = [torch.empty_like(weights[name]).copy_(mask) for name, mask in masks.items()]
        self.level = level
        # The momentum is made by the first update, which must not be a timed one.
        for weight in self.optimizer.param_groups[0]["params"]:
            weight.grad = torch.zeros_like(weight)
        self.optimizer.step()

    def step(self, mode: str) -> None:
        if self.forward_only:
            with torch.inference_mode():
                self.head(self.modes[mode](self.images))
            return
        self.optimizer.zero_grad(set_to_none=True)
        logits = self.head(self.modes[mode](self.images))
        nn.functional.cross_entropy(logits, self.labels).backward()
        self.optimizer.step()
        if self.masks:
            # The cheapest way to keep a mask: torch.nn.utils.prune multiplies in both passes.
            torch._foreach_mul_(self.pruned, self.masks)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["level"] and request["level"] != self.level:
            self.load(request["level"])
        mode = request["mode"]
        warmup = 0 if mode in self.warm else 2
        self.warm.add(mode)
        seconds = time_calls(lambda: self.step(mode), warmup, request["steps"], CPU)
        return {"step_seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for flag in ("--image-size", "--batch-size", "--threads"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--forward-only", action="store_true")
    arguments = parser.parse_args()

    # Whatever a compiler prints must not get among the answers.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        torch.set_flush_denormal(True)
        torch.set_num_threads(arguments.threads)
        torch.manual_seed(0)
        worker = Worker(arguments)
        for line in sys.stdin:
            print(json.dumps(worker.answer(json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
