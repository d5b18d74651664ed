"""Times in PyTorch the step that `coppice bench step` times, and prints one JSON object."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

SGD_KINDS = {"fused": {"fused": True}, "foreach": {"foreach": True}, "loop": {"foreach": False}}


def convolution_and_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )


class Block(nn.Module):
    """Adds and rectifies in place, which saves PyTorch time and memory."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = convolution_and_norm(inputs, outputs, 3, stride)
        self.second = convolution_and_norm(outputs, outputs, 3, 1)
        self.shortcut = (
            nn.Identity() if stride == 1 else convolution_and_norm(inputs, outputs, 1, stride)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def resnet20(classes: int) -> nn.Module:
    layers = [convolution_and_norm(3, 16, 3, 1), nn.ReLU(inplace=True)]
    for inputs, width, stride in [(16, 16, 1), (16, 32, 2), (32, 64, 2)]:
        layers += [Block(inputs, width, stride), Block(width, width, 1), Block(width, width, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def make_model(name: str, classes: int) -> nn.Module:
    if name == "resnet20":
        return resnet20(classes)
    import torchvision  # Only where it is needed, since it adds to the peak memory.

    return torchvision.models.get_model(name, num_classes=classes)


def make_sgd(model: nn.Module, kind: str) -> torch.optim.SGD:
    return torch.optim.SGD(
        model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4, **SGD_KINDS[kind]
    )


def time_calls(call: Callable[[], object], warmup: int, count: int) -> list[float]:
    seconds = []
    for _ in range(warmup + count):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds[warmup:]


def fastest_sgd(model: nn.Module) -> str:
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    return min(
        SGD_KINDS, key=lambda kind: statistics.median(time_calls(make_sgd(model, kind).step, 2, 7))
    )


def time_training(model: nn.Module, classes: int, arguments: argparse.Namespace) -> list[float]:
    side = arguments.image_size
    images = torch.randn(arguments.batch_size, side, side, 3).permute(0, 3, 1, 2)
    labels = torch.randint(classes, (arguments.batch_size,))
    optimizer = make_sgd(model, arguments.sgd)

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return time_calls(step, arguments.warmup, arguments.steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, choices=["resnet20", "resnet18", "resnet50"])
    for flag in ("--image-size", "--batch-size", "--threads", "--steps", "--warmup"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--sgd", choices=list(SGD_KINDS), default="fused")
    parser.add_argument("--choose-sgd", action="store_true", help="only name the fastest --sgd")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    classes = 10 if arguments.model == "resnet20" else 1000
    model = make_model(arguments.model, classes).to(memory_format=torch.channels_last)
    if arguments.choose_sgd:
        print(json.dumps({"sgd": fastest_sgd(model)}))
        return
    seconds = time_training(model, classes, arguments)
    report = {
        "images_per_second": arguments.batch_size / statistics.median(seconds),
        "step_seconds": seconds,
        "version": torch.__version__,
        "sgd": arguments.sgd,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
