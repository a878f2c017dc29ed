"""What new exit blocks start as."""

from dataclasses import replace

import pytest
import torch

from depthplug.formats.new_blocks import new_blocks
from depthplug.nn.model import TranslationModel
from depthplug.training import examples
from depthplug.training.copying import best_route, starting_blocks
from depthplug.translator.loading import Stock, load_translator
from tests.helpers import logits


def test_the_least_missed_layers_go_and_the_lowest_stay():
    def missed(route):
        return -sum({1: 0, 2: 5, 3: 1, 4: 4, 5: 2}[one] for one in route)

    full = 1, 2, 3, 4, 5
    assert [best_route(missed, full, 3, low) for low in (1, 3)] == [(1, 2, 4), (1, 2, 3)]


@pytest.mark.parametrize("from_text", [True, False])
def test_without_its_idle_layers_and_neurons_a_block_is_full_depth(published, sources, from_text):
    translator = load_translator(published("t5"), Stock(), device="cpu", packed=False)
    translator = translator.for_pair("de", "en")
    model, kept = translator.model, 4
    with torch.no_grad():
        for stack in model.parts:
            idle = stack.layers[1]
            for name, weight in idle.named_parameters():
                if "out_proj" in name or "fc2" in name:
                    weight.zero_()
            for layer in stack.layers:
                layer.fc1.weight[torch.randperm(len(layer.fc1.weight))[kept:]] = 0
    depths = [one.config.layers - 1 for one in model.parts]
    blocks = dict(zip(("encoder_blocks", "exit_blocks"), map(str, depths), strict=True))
    options = replace(model.options, **blocks, exit_block_layers=9, exit_block_ffn_dim=kept)
    rows = [(one, one) for one in sources[:8]]
    found, weights = list(examples.translated(translator, rows)), model.state_dict()
    new = new_blocks(options, weights)
    if from_text:
        new = starting_blocks(translator, weights, options, found)
    wider = TranslationModel.from_options(options, *(one.dictionary for one in model.parts)).eval()
    wider.load_state_dict(weights | new)
    batch = examples.as_batch(translator, found)
    torch.testing.assert_close(logits(wider.at_depth(*depths), batch), logits(model, batch))
