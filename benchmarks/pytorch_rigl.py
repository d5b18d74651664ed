"""One rank of a RigL run of resnet20 in DDP, from random masks with ERK's counts.

It trains as pytorch_sweep.py does. The masks are applied once after each update, so every gradient
is dense and RigL needs no pass of its own. Rank 0 prints the last top-1 as JSON.
"""

import argparse
import math

import torch
from pytorch_sweep import Job, main

SPARSITY = 0.9
FRACTION = 0.3
UNTIL = 0.75


def erk_masks(weights: list[torch.Tensor]) -> list[torch.Tensor]:
    masks = [torch.zeros_like(weight) for weight in weights]
    left = round((1 - SPARSITY) * sum(mask.numel() for mask in masks))
    claims = sum(sum(mask.shape) for mask in masks)
    # Layers that their share would fill come first, and leave the rest to the others.
    for mask in sorted(masks, key=lambda mask: mask.numel() / sum(mask.shape)):
        count = min(mask.numel(), round(left * sum(mask.shape) / claims))
        mask.copy_(torch.randperm(mask.numel()).view(mask.shape) < count)
        left -= count
        claims -= sum(mask.shape)
    return masks


def regrow(weight: torch.Tensor, mask: torch.Tensor, fraction: float) -> None:
    assert weight.grad is not None
    live = int(mask.sum())
    moved = int(fraction * live)
    chosen = torch.zeros(mask.numel(), dtype=torch.bool)
    chosen[weight.abs().masked_fill(mask == 0, -1).flatten().topk(live - moved).indices] = True
    chosen[weight.grad.abs().flatten().masked_fill(chosen, -1).topk(moved).indices] = True
    mask.copy_(chosen.view(mask.shape))


def rigl(job: Job, arguments: argparse.Namespace) -> list[float]:
    parameters = [weight for weight in job.model.parameters() if weight.dim() > 1]
    weights = [weight.detach() for weight in parameters]
    masks = erk_masks(weights)
    torch._foreach_mul_(weights, masks)
    optimizer, schedule = job.new_optimizer()
    end = round(UNTIL * job.steps)
    for _ in range(arguments.epochs):
        for batch in job.batches():
            step = schedule.last_epoch
            job.backward(batch)
            if 0 < step < end and step % arguments.regrow_every == 0:
                for weight, mask in zip(parameters, masks, strict=True):
                    # Pruned places have gathered momentum, which a new weight must not get.
                    optimizer.state[weight]["momentum_buffer"].mul_(mask)
                    regrow(weight, mask, FRACTION / 2 * (1 + math.cos(math.pi * step / end)))
            else:
                optimizer.step()
            schedule.step()
            torch._foreach_mul_(weights, masks)
        top1 = job.evaluate()
    if arguments.rank == 0:
        torch.save([job.model.state_dict(), masks], arguments.out / "model.pt")
    return [top1]


if __name__ == "__main__":
    main(rigl, "--regrow-every", __doc__)
