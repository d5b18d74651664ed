"""Coppice's models in PyTorch, under the same names: torchvision's, and those that it lacks."""

from collections import OrderedDict

import torch
from torch import nn


def convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


class Block(nn.Module):
    """Adds and rectifies in place, which saves PyTorch time and memory."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        self.downsample = (
            nn.Identity()
            if stride == 1
            else nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return branch.add_(self.downsample(x)).relu_()


def resnet20(classes: int, channels: int = 3) -> nn.Module:
    """Its tensors have Coppice's names, so it loads a level's weights."""
    layers = OrderedDict(
        conv1=convolution(channels, 16, 3, 1), bn1=nn.BatchNorm2d(16), relu=nn.ReLU(inplace=True)
    )
    for stage, (inputs, width, stride) in enumerate([(16, 16, 1), (16, 32, 2), (32, 64, 2)], 1):
        layers[f"layer{stage}"] = nn.Sequential(
            Block(inputs, width, stride), Block(width, width, 1), Block(width, width, 1)
        )
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(64, classes))
    return nn.Sequential(layers)


class PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), convolution(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), convolution(outputs, outputs, 3, 1)
        self.downsample = convolution(inputs, outputs, 1, stride) if inputs != outputs else None
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        active = self.relu(self.bn1(x))
        branch = self.conv2(self.relu(self.bn2(self.conv1(active))))
        return branch.add_(self.downsample(active) if self.downsample else x)


def wide_resnet(depth: int, widening: int, classes: int) -> nn.Module:
    """It starts as torchvision's ResNets do."""
    layers = OrderedDict(conv1=convolution(3, 16, 3, 1))
    inputs = 16
    for stage, stride in enumerate([1, 2, 2], 1):
        width = 8 * 2**stage * widening
        rest = (PreActivationBlock(width, width, 1) for _ in range((depth - 4) // 6 - 1))
        layers[f"layer{stage}"] = nn.Sequential(PreActivationBlock(inputs, width, stride), *rest)
        inputs = width
    layers.update(bn=nn.BatchNorm2d(inputs), relu=nn.ReLU(inplace=True))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(inputs, classes))
    model = nn.Sequential(layers)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return model


def for_cifar(vgg: nn.Module) -> nn.Module:
    """A global average and one linear layer, after the last convolution of torchvision's VGG."""
    vgg.features = vgg.features[:-1]
    vgg.avgpool = nn.AdaptiveAvgPool2d(1)
    vgg.classifier = nn.Linear(vgg.features[-2].num_features, vgg.classifier[-1].out_features)
    nn.init.normal_(vgg.classifier.weight, std=0.01)
    nn.init.zeros_(vgg.classifier.bias)
    return vgg


def usual_classes(name: str) -> int:
    """CIFAR-10's or ImageNet's, as `coppice bench step` has it."""
    return 10 if name in ("resnet20", "wide_resnet28_10") or name.endswith("_cifar") else 1000


def make_model(name: str, classes: int) -> nn.Module:
    if name == "resnet20":
        return resnet20(classes)
    if name == "wide_resnet28_10":
        return wide_resnet(28, 10, classes)
    import torchvision  # Only where it is needed, since it adds to the peak memory.

    model = torchvision.models.get_model(name.removesuffix("_cifar"), num_classes=classes)
    return for_cifar(model) if name.endswith("_cifar") else model
