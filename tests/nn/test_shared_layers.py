import pytest
import torch

from depthplug.generators.sequence_generator import DepthSequenceGenerator
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from tests.helpers import (
    as_sample,
    assert_same_hypotheses,
    exit_model,
    fixed_depth_loss,
    gradients,
    random_batch,
    small_model,
)


@pytest.mark.parametrize("shared", ["encoder", "decoder", "both"])
def test_shared_layers_are_copies_whose_gradients_add_up(shared):
    model, copies, batch = exit_model(shared_layers=shared), small_model(), random_batch()
    copies.load_state_dict(model.state_dict())
    for stack in "encoder", "decoder":
        sizes = [len(list(getattr(one, stack).layers.parameters())) for one in (model, copies)]
        assert sizes[0] * (3 if shared in (stack, "both") else 1) == sizes[1]

    found, separate = (
        gradients(one.double(), fixed_depth_loss(one, batch, 3, 3)) for one in (model, copies)
    )
    for name, gradient in found.items():
        twins = [name.replace(".layers.0.", f".layers.{index}.") for index in (1, 2)]
        expected = separate[name] + sum(separate[one] for one in twins if one not in found)
        torch.testing.assert_close(gradient, expected)

    model.prepare_for_inference_()
    generators = (
        DepthSequenceGenerator([Plan(one)], SearchOptions(), max_len_b=8) for one in (model, copies)
    )
    assert_same_hypotheses(*(one.generate(None, as_sample(batch)) for one in generators))
