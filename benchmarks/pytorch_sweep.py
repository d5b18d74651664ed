"""One rank of the sweep that `coppice prune --between lr-rewind --rewind-step 0` runs, in DDP.

Each level trains resnet20, evaluates it after every epoch, saves it, and prunes the smallest fifth
of the live weights. The data lies normalised in memory, so there is no loader to wait for. Rank 0
prints the top-1 of each level as JSON.
"""

import argparse
import json
import math
from pathlib import Path

import torch
from pytorch_models import resnet20
from speed.idx import MEAN, STD, read_split
from torch import distributed, nn

RANKS = 2
BATCH = 128
LEARNING_RATE = 0.1
RATE = 0.2

Split = tuple[torch.Tensor, torch.Tensor]


def load(folder: Path, name: str, limit: int) -> Split:
    pixels, labels = read_split(folder, name, limit)
    images = (torch.tensor(pixels).float() / 255 - MEAN) / STD
    return images.unsqueeze(3).permute(0, 3, 1, 2), torch.tensor(labels).long()


def prune(weights: list[torch.Tensor], masks: list[torch.Tensor]) -> None:
    live = torch.cat([weight[mask > 0].abs() for weight, mask in zip(weights, masks, strict=True)])
    threshold = live.kthvalue(round(RATE * len(live))).values
    for weight, mask in zip(weights, masks, strict=True):
        weight.mul_(mask.mul_(weight.abs() > threshold))


def evaluate(model: nn.Module, test: Split, rank: int) -> float:
    model.eval()
    right = torch.zeros(())
    images, labels = (part.chunk(RANKS)[rank].split(BATCH // RANKS) for part in test)
    with torch.no_grad():
        for batch, truth in zip(images, labels, strict=True):
            right += (model(batch).argmax(1) == truth).sum()
    model.train()
    distributed.all_reduce(right)
    return float(right) / len(test[1])


def sweep(arguments: argparse.Namespace) -> list[float]:
    images, labels = load(arguments.data, "train", arguments.train_limit)
    test = load(arguments.data, "t10k", arguments.eval_limit)
    model = resnet20(10, channels=1).to(memory_format=torch.channels_last)
    ddp = nn.parallel.DistributedDataParallel(
        model, broadcast_buffers=False, gradient_as_bucket_view=True
    )
    if arguments.mode == "compile":
        ddp = torch.compile(ddp)
    weights = [weight.detach() for weight in model.parameters() if weight.dim() > 1]
    masks = [torch.ones_like(weight) for weight in weights]
    steps = arguments.epochs * math.ceil(len(labels) / BATCH)
    scores = []
    for level in range(arguments.levels + 1):
        if level > 0:
            prune(weights, masks)
        optimizer = torch.optim.SGD(
            model.parameters(), LEARNING_RATE, momentum=0.9, weight_decay=1e-4, fused=True
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for _ in range(arguments.epochs):
            # Both ranks have one seed, and so draw one order.
            for batch in torch.randperm(len(labels)).split(BATCH):
                own = batch.tensor_split(RANKS)[arguments.rank]
                optimizer.zero_grad(set_to_none=True)
                losses = nn.functional.cross_entropy(ddp(images[own]), labels[own], reduction="sum")
                (losses * RANKS / len(batch)).backward()
                optimizer.step()
                schedule.step()
                if level > 0:
                    torch._foreach_mul_(weights, masks)
            top1 = evaluate(model, test, arguments.rank)
        scores.append(top1)
        if arguments.rank == 0:
            torch.save([model.state_dict(), masks], arguments.out / f"level-{level}.pt")
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--rank", "--levels", "--epochs", "--train-limit", "--eval-limit", "--seed"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--data", type=Path, required=True, help="a folder of gzipped IDX files")
    parser.add_argument("--out", type=Path, required=True, help="an empty folder, for both ranks")
    parser.add_argument("--mode", choices=["eager", "compile"], default="eager")
    arguments = parser.parse_args()

    torch.set_flush_denormal(True)
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(arguments.seed)
    store = distributed.FileStore(str(arguments.out / "store"), RANKS)
    distributed.init_process_group("gloo", store=store, rank=arguments.rank, world_size=RANKS)
    scores = sweep(arguments)
    distributed.destroy_process_group()
    if arguments.rank == 0:
        print(json.dumps({"top1": scores}))


if __name__ == "__main__":
    main()
