"""apps/examples/tree.cc in PyTorch: the same trees, model and loop, under torchrun or alone.

With --fixtures FOLDER it writes where a short run starts and ends, for the tests.
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

WIDTH = 32
BATCH_SIZE = 16
DIGITS = 10
MIN = 10
WORD = 2**64

Tree = tuple[list[int], int]


def make_tree(index: int, depth: int) -> Tree:
    state = index * 0x9E3779B97F4A7C15 % WORD

    def below(bound: int) -> int:
        nonlocal state
        state = (state * 6364136223846793005 + 1442695040888963407) % WORD
        return (state >> 33) % bound

    leaves = depth + 1 if depth > 0 else 12 + below(29)
    tokens: list[int] = []
    values: list[int] = []
    while leaves > 0 or len(values) > 1:
        if leaves > 0 and (len(values) < 2 or (depth == 0 and below(2) == 0)):
            tokens.append(below(DIGITS))
            values.append(tokens[-1])
            leaves -= 1
        else:
            tokens.append(MIN + below(2))
            values.append((min if tokens[-1] == MIN else max)(values.pop(), values.pop()))
    return tokens, values[0]


class TreeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.digits = nn.Parameter(torch.randn(DIGITS, WIDTH))
        self.min = nn.Linear(2 * WIDTH, WIDTH)
        self.max = nn.Linear(2 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, DIGITS)

    def loss_of(self, tree: Tree) -> Tensor:
        tokens, value = tree
        stack: list[Tensor] = []
        for token in tokens:
            if token < DIGITS:
                stack.append(self.digits[token : token + 1])
            else:
                right = stack.pop()
                layer = self.min if token == MIN else self.max
                stack.append(torch.tanh(layer(torch.cat([stack.pop(), right], 1))))
        return nn.functional.cross_entropy(self.head(stack[0]), torch.tensor([value]))

    def forward(self, trees: list[Tree]) -> Tensor:
        return torch.stack([self.loss_of(tree) for tree in trees]).mean()


def train(model: nn.Module, trees: list[Tree], rank: int, ranks: int) -> None:
    adam = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    share = BATCH_SIZE // ranks
    for first in range(0, len(trees), BATCH_SIZE):
        loss = model(trees[first + rank * share : first + (rank + 1) * share])
        adam.zero_grad()
        loss.backward()
        adam.step()


def write_fixtures(folder: Path) -> None:
    from safetensors.torch import save_file

    model = TreeNet()
    save_file(model.state_dict(), folder / "tree_start.safetensors")
    train(model, [make_tree(i, 30 if i == 20 else 0) for i in range(40)], rank=0, ranks=1)
    save_file(model.state_dict(), folder / "tree_end.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=20000, help="a multiple of 16")
    parser.add_argument("--depth", type=int, default=100000)
    parser.add_argument("--fixtures", type=Path)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if arguments.fixtures:
        write_fixtures(arguments.fixtures)
        return

    count = arguments.trees
    # Made before the clock starts, since Python is slow at it and that is not PyTorch's fault.
    trees = [make_tree(i, arguments.depth if i == count // 2 else 0) for i in range(count)]
    distinct = len({tuple(tokens) for tokens, _ in trees})
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    model: nn.Module = TreeNet()
    if ranks > 1:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    began = time.perf_counter()
    train(model, trees, rank, ranks)
    if rank == 0:
        print(f"distinct trees {distinct}\ntrees/s {count / (time.perf_counter() - began)}")
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
