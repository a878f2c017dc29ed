"""One of two ranks that train under PyTorch's own DistributedDataParallel."""

import sys
from copy import deepcopy

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from depthplug.criterions.exit_oracle import ExitOracleCriterion
from depthplug.criterions.nxm import NxMCriterion
from depthplug.criterions.refinement import RefinementCriterion
from depthplug.nn.residuals import RESIDUALS
from tests.helpers import (
    RECURRENT,
    as_sample,
    design_model,
    exit_model,
    gated_model,
    gradients,
    latent_criterion,
    random_batch,
    stub_task,
)

# The criterion (None is that of latent depth), its options, and the model's.
SETTINGS = [
    (NxMCriterion, {"nxm_mode": "exact"}, {}),
    (NxMCriterion, {"nxm_mode": "exact", "nxm_weights": "3+*=0,*+3=0"}, {"untied": True}),
    (NxMCriterion, {"nxm_mode": "sampled"}, {}),
    (NxMCriterion, {"nxm_mode": "sampled", "nxm_passes": 2}, {}),
    (NxMCriterion, {"nxm_mode": "sampled", "nxm_distill": 0.5}, {"untied": True}),
    (NxMCriterion, {"nxm_mode": "sampled"}, {"shared_layers": "both"}),
    (NxMCriterion, {"nxm_mode": "sampled", "nxm_exits_per_token": 1}, {"untied": True}),
    (ExitOracleCriterion, {"exit_oracle": "likelihood"}, {"halting": "sequence"}),
    (ExitOracleCriterion, {"exit_sigma": 1, "exit_weights": "1,0,0"}, {"halting": "multinomial"}),
    (ExitOracleCriterion, {"exit_gradient_scale": 0.5}, {"halting": "geometric"}),
    (ExitOracleCriterion, {"exit_alpha": 0}, {"halting": "geometric"}),
    (ExitOracleCriterion, {"exit_mode": "mixed", "exit_paths": 1}, {"untied": True}),
    (NxMCriterion, {"nxm_mode": "sampled"}, {"encoder_layerdrop": 0.7, "decoder_layerdrop": 0.7}),
    (None, {"gate_prior": "aggregated"}, {"logits": [[0.0, 9, -9], [1, 0, -1]]}),
    (None, {"gate_decoder_target": 1}, {"logits": [[0.0] * 3] * 2, "checkpoint_activations": True}),
    *((NxMCriterion, {"nxm_mode": "sampled"}, {"residual": one}) for one in RESIDUALS),
    *((RefinementCriterion, {}, {"residual": "pre", **one}) for one in RECURRENT.values()),
    (RefinementCriterion, {"interleaved_subsets": 2}, {"residual": "post", **RECURRENT["lrt"]}),
]


def loss_of(criterion, model, rank, step):
    torch.manual_seed(10 * step + rank)
    sample = as_sample(random_batch(1, seed=10 * step + rank))
    return criterion(model, {**sample, "pairs": torch.tensor([rank]), "update": 5000 * step})[0]


if __name__ == "__main__":
    rank, store = int(sys.argv[1]), sys.argv[2]
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for kind, settings, options in SETTINGS:
        criterion = kind(stub_task(), **settings) if kind else latent_criterion(**settings)
        build = design_model if "residual" in options else exit_model if kind else gated_model
        shared = deepcopy(alone := build(**options).double().train())
        wrapped = DistributedDataParallel(shared)
        for step in range(2 if build is design_model else 4):
            shared.zero_grad()
            for model in alone, shared:
                model.set_num_updates(step)
            loss_of(criterion, wrapped, rank, step).backward()
            mean = sum(loss_of(criterion, alone, one, step) for one in range(2)) / 2
            found = {name: parameter.grad for name, parameter in shared.named_parameters()}
            torch.testing.assert_close(found, gradients(alone, mean))
    distributed.destroy_process_group()
