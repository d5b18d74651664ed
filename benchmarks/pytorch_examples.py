"""apps/examples/unet.cc and gpt.cc in PyTorch. It prints the samples that it trains on a second.

It starts from the example's own weights, so the two models cannot drift apart unnoticed.
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

BATCH_SIZE = 16
SIDE, CLASSES, OUTLINE = 32, 3, 255
VOCABULARY, CONTEXT, WIDTH, HEADS = 256, 64, 128, 4


def stage(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.GroupNorm(outputs // 4, outputs), nn.SiLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down1, self.down2, self.middle = stage(1, 16), stage(16, 32), stage(32, 64)
        self.grow2, self.up2 = nn.ConvTranspose2d(64, 32, 2, stride=2), stage(64, 32)
        self.grow1, self.up1 = nn.ConvTranspose2d(32, 16, 2, stride=2), stage(32, 16)
        self.head = nn.Conv2d(16, CLASSES, 1)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        fine = self.down1(images)
        coarse = self.down2(F.max_pool2d(fine, 2))
        x = self.middle(F.max_pool2d(coarse, 2))
        x = self.up2(torch.cat([coarse, self.grow2(x)], 1))
        logits = self.head(self.up1(torch.cat([fine, self.grow1(x)], 1)))
        losses = F.cross_entropy(logits, labels, ignore_index=OUTLINE, reduction="none")
        return (losses.sum((1, 2)) / (labels < CLASSES).sum((1, 2))).mean()


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    # The layer's own forward() would transpose the batch twice.
    def forward(self, x: Tensor) -> Tensor:
        packed = F.linear(self.norm1(x), self.attention.in_proj_weight, self.attention.in_proj_bias)
        query, key, value = packed.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention.out_proj(heads.transpose(1, 2).flatten(2))
        change: Tensor = self.down(F.gelu(self.up(self.norm2(x))))
        return x + change


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(VOCABULARY, WIDTH))
        self.positions = nn.Parameter(torch.empty(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(Block(), Block())
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor, following: Tensor) -> Tensor:
        x = self.norm(self.blocks(F.embedding(tokens, self.table) + self.positions))
        return F.cross_entropy(F.linear(x, self.table).flatten(0, 1), following.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=["unet", "gpt"])
    parser.add_argument("weights")
    parser.add_argument("--mode", choices=["eager", "channels_last", "compile"], default="eager")
    parser.add_argument("--steps", type=int, default=32)
    arguments = parser.parse_args()
    model: nn.Module
    if arguments.example == "unet":
        model = UNet()
        inputs = torch.rand(BATCH_SIZE, 1, SIDE, SIDE)
        targets = torch.randint(CLASSES, (BATCH_SIZE, SIDE, SIDE))
    else:
        model = Gpt()
        inputs, targets = torch.randint(VOCABULARY, (2, BATCH_SIZE, CONTEXT))
    model.load_state_dict(load_file(arguments.weights))
    if arguments.mode == "channels_last":
        model.to(memory_format=torch.channels_last)
    loss_of: Callable[..., Tensor] = torch.compile(model) if arguments.mode == "compile" else model
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def seconds_for(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            torch.autograd.backward(loss_of(inputs, targets))
            optimizer.step()
        return time.perf_counter() - began

    seconds_for(3)
    print(arguments.steps * BATCH_SIZE / seconds_for(arguments.steps))


if __name__ == "__main__":
    main()
