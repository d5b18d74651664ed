"""What `coppice prune --epochs 0` does to a ResNet-18, in PyTorch. It prints each level's top-1.

The first convolution and the classifier stay dense, and each other layer loses the same share.
"""

import argparse
import json
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import transforms

BATCH = 32
BLOCK = 128


def photos(folder: Path, classes: list[str]) -> list[tuple[Tensor, Tensor]]:
    """Decoded once, and kept."""
    prepare = transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    images = torchvision.datasets.ImageFolder(folder, prepare)
    labels = torch.tensor([classes.index(name) for name in images.classes])
    loader = torch.utils.data.DataLoader(images, BATCH, shuffle=True)
    return [(x.contiguous(memory_format=torch.channels_last), labels[y]) for x, y in loader]


def top1(model: nn.Module, batches: list[tuple[Tensor, Tensor]]) -> float:
    hits = torch.cat([model(images).argmax(1) == labels for images, labels in batches])
    return float(hits.float().mean())


def inverse_factors(
    model: nn.Module, layers: list[nn.Conv2d], batches: list[tuple[Tensor, Tensor]]
) -> list[Tensor]:
    hessians = {layer: torch.zeros(2 * [layer.weight[0].numel()]) for layer in layers}

    def add(layer: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        for images in inputs[0].split(8):
            patches = nn.functional.unfold(
                images, layer.kernel_size, padding=layer.kernel_size[0] // 2, stride=layer.stride
            )
            columns = patches.transpose(0, 1).flatten(1)
            hessians[layer].addmm_(columns, columns.T)

    hooks = [layer.register_forward_pre_hook(add) for layer in layers]
    for images, _ in batches:
        model(images)
    for hook in hooks:
        hook.remove()
    for hessian in hessians.values():
        hessian.diagonal().add_(0.01 * hessian.diagonal().mean())
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(hessian))
        hessian.copy_(torch.linalg.cholesky(inverse, upper=True))
    return list(hessians.values())


def reconstructed(weight: Tensor, factor: Tensor, sparsity: float) -> Tensor:
    rows = weight.flatten(1).T.contiguous()  # One for each input.
    for begin in range(0, len(rows), BLOCK):
        end = begin + BLOCK
        block, near = rows[begin:end], factor[begin:end, begin:end]
        costs = (block / near.diagonal().unsqueeze(1)).abs()
        goes = costs <= costs.flatten().kthvalue(round(sparsity * costs.numel())).values
        errors = torch.empty_like(block)
        for i in range(len(block)):
            errors[i] = block[i] * goes[i] / near[i, i]
            block[i:].addr_(near[i, i:], errors[i], alpha=-1)
        block.masked_fill_(goes, 0)
        rows[end:].addmm_(factor[begin:end, end:].T, errors, alpha=-1)
    return rows.T.reshape(weight.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--classes", type=Path, required=True)
    parser.add_argument("--sparsities", type=float, nargs="+", required=True)
    arguments = parser.parse_args()
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    classes = arguments.classes.read_text().split()
    calibration, test = (photos(arguments.data / split, classes) for split in ("train", "val"))
    state = load_file(arguments.weights)
    model = torchvision.models.resnet18().eval().to(memory_format=torch.channels_last)
    model.load_state_dict(state)
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)][1:]

    levels = [{"top1": top1(model, test)}]
    factors = inverse_factors(model, layers, calibration)
    for sparsity in arguments.sparsities:
        model.load_state_dict(state)
        for layer, factor in zip(layers, factors, strict=True):
            layer.weight.copy_(reconstructed(layer.weight, factor, sparsity))
        after_cut = top1(model, test)
        torch.optim.swa_utils.update_bn(calibration, model)
        levels.append({"top1": top1(model, test), "top1_after_cut": after_cut})
    print(json.dumps(levels))


if __name__ == "__main__":
    main()
