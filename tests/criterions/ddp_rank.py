"""One of two ranks that train under PyTorch's own DistributedDataParallel."""

import sys

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from depthplug.criterions.nxm import NxMCriterion
from tests.helpers import as_sample, gradients, random_batch, small_model, stub_task

SETTINGS = [
    {"nxm_mode": "exact"},
    {"nxm_mode": "exact", "nxm_weights": "3+*=0,*+3=0"},
    {"nxm_mode": "sampled"},
    {"nxm_mode": "sampled", "nxm_exits_per_token": 1},
]


def loss_of(criterion, model, rank, step):
    torch.manual_seed(10 * step + rank)
    return criterion(model, as_sample(random_batch(1, seed=10 * step + rank)))[0]


if __name__ == "__main__":
    rank, store = int(sys.argv[1]), sys.argv[2]
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for settings in SETTINGS:
        criterion = NxMCriterion(stub_task(), **settings)
        alone, shared = small_model().double().train(), small_model().double().train()
        wrapped = DistributedDataParallel(shared)
        for step in range(4):
            shared.zero_grad()
            loss_of(criterion, wrapped, rank, step).backward()
            mean = sum(loss_of(criterion, alone, one, step) for one in range(2)) / 2
            found = {name: parameter.grad for name, parameter in shared.named_parameters()}
            torch.testing.assert_close(found, gradients(alone, mean))
    distributed.destroy_process_group()
