"""Under torchrun, times Gloo's all-reduce as `coppice bench allreduce` times ours.

The arguments are sizes in bytes.
"""

import json
import statistics
import sys
import time

import torch
import torch.distributed as dist


def time_calls(tensor: torch.Tensor, calls: int) -> float:
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor)
    slowest = torch.tensor(time.perf_counter() - began, dtype=torch.float64)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(slowest) / calls


def median_seconds(size: int) -> float:
    tensor = torch.zeros(size // 4)
    dist.all_reduce(tensor)
    calls = 1
    while calls < 4096 and time_calls(tensor, calls) * calls < 0.02:
        calls *= 2
    return statistics.median(time_calls(tensor, calls) for _ in range(7))


def main() -> None:
    dist.init_process_group("gloo")
    seconds = [median_seconds(int(size)) for size in sys.argv[1:]]
    if dist.get_rank() == 0:
        print(json.dumps({"version": torch.__version__, "seconds": seconds}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
