import json
from itertools import product

import numpy as np
import pytest
import sacrebleu
import torch

import depthplug
from depthplug.cli.main import main
from depthplug.evaluation.decoding import tally_of
from depthplug.evaluation.teacher_forcing import pair_batch, translation_batches
from depthplug.search.policy import Policy
from depthplug.search.selector import cell_probabilities, cheapest_cells
from depthplug.text.lines import read_lines
from depthplug.tuning.rounds import undecided_rungs
from depthplug.tuning.screening import (
    ThresholdFit,
    exit_statistics,
    exits_under,
    threshold_ladder,
)
from depthplug.tuning.selector_training import fit_selector, sentence_features
from tests.helpers import arguments


@pytest.fixture
def files(corpus):
    return "--source", corpus / "test.de", "--reference", corpus / "test.en", "--beam 2"


def made_up_statistics(tokens=400):
    """A token's loss falls with depth, and its probabilities hint at how far."""
    random = np.random.default_rng(0)
    difficulty = random.random((tokens, 1))
    losses = difficulty * [1.0, 0.4, 0] + random.normal(1, 0.05, (tokens, 3))
    return losses, (1 - difficulty + random.normal(0, 0.1, (tokens, 3))).clip(0, 1).round(1)


@pytest.mark.parametrize("price", [0.01, 0.1, 0.3, 2])
def test_fitted_thresholds_are_as_good_as_a_search_of_all(price):
    losses, probabilities = made_up_statistics()

    def value(thresholds):
        exits = exits_under(probabilities, thresholds)
        return (losses[range(len(exits)), exits] + price * exits).mean()

    best = min(map(value, product(np.arange(11) / 10, repeat=2)))
    assert value(ThresholdFit(losses, probabilities).thresholds(price, 3)) == pytest.approx(best)


def test_a_ladder_climbs_in_cost_and_in_quality():
    losses, probabilities = made_up_statistics()
    exits = [exits_under(probabilities, one) for one in threshold_ladder(losses, probabilities)]
    assert len(exits) > 4
    assert (np.diff([one.mean() for one in exits]) > 0).all()
    assert (np.diff([losses[range(len(one)), one].mean() for one in exits]) < 0).all()


def test_screening_sees_what_greedy_decoding_saw(translator, sources):
    outputs = list(translator.stream(sources, beam=1, encoder_depth=2, decoder_depth=2, bare=True))
    # At the length limit the end is forced, so its probability is not the greatest.
    ended = [pair for pair in zip(sources, outputs, strict=True) if not pair[1].reached_limit]
    sources, outputs = zip(*ended, strict=True)
    index = translator.model.decoder.dictionary.index
    pairs = [
        (translator.source_tokens(line)[0], [*map(index, one.symbols)])
        for line, one in zip(sources, outputs, strict=True)
    ]
    statistics = exit_statistics(translator, [pair_batch(translator, *zip(*pairs, strict=True))], 2)
    expected = np.sort([value for one in outputs for value in one.log_probs])
    assert np.sort(-statistics.losses[:, 1]) == pytest.approx(expected, abs=1e-3)
    assert np.sort(statistics.probabilities["confidence"][:, 1]) == pytest.approx(
        np.exp(expected), abs=1e-3
    )
    (batch,) = translation_batches(translator, [("", "The"), ("Der", " "), ("Der", "The")])
    assert len(batch.target) == 1


def test_the_second_round_lies_where_a_ladder_crosses_the_goal():
    assert undecided_rungs({0: True, 4: True, 8: False}, 9, cheap_is_safe=True) == range(5, 8)
    assert undecided_rungs({0: False, 4: True, 8: True}, 9, cheap_is_safe=False) == range(1, 4)
    assert not undecided_rungs({0: False, 8: False}, 9, cheap_is_safe=True)
    assert not undecided_rungs({0: False, 8: False}, 9, cheap_is_safe=False)


def test_the_tuned_policy_does_what_the_report_says(
    cli, halting_checkpoint, files, sources, corpus, tmp_path
):
    goal = "--max-average-exit 1.8 --exit-policy confidence,learned,random --out"
    cli("tune", halting_checkpoint, *files, goal, tmp_path)
    trials = json.loads((tmp_path / "tune.json").read_text())["trials"]
    assert {one["exit_policy"] for one in trials} == {"fixed", "confidence", "learned", "random"}
    (chosen,) = (one for one in trials if one["chosen"])
    rivals = [one for one in trials if one["exit_thresholds"] and one["average_exit"] <= 1.8]
    assert chosen["bleu"] == max(one["bleu"] for one in rivals)

    policy = tmp_path / "policy.json"
    found = list(
        depthplug.load(halting_checkpoint).stream(sources, beam=2, policy_file=policy, bare=True)
    )
    lines, references = [one.text for one in found], list(read_lines(corpus / "test.en"))
    assert chosen["bleu"] == pytest.approx(sacrebleu.corpus_bleu(lines, [references]).score)
    assert 1 < tally_of(found).average_exit == chosen["average_exit"] <= 1.8
    assert (tmp_path / "tune.png").read_bytes().startswith(b"\x89PNG")

    cells = "--encoder-depth 3 --decoder-depth 1 --policy-file"
    assert "policy 1" in cli("grid", halting_checkpoint, *files, cells, policy, "--out", tmp_path)
    (row,) = json.loads((tmp_path / "grid.json").read_text())["policies"]
    for key in "bleu", "average_exit", "flops_per_token", "exit_thresholds":
        assert row[key] == chosen[key]
    assert list(read_lines(tmp_path / "translations/policy-1.txt")) == lines


def test_a_goal_out_of_reach_leaves_a_report_and_no_policy(checkpoint, files, tmp_path, capsys):

    goal = "--max-bleu-loss -100 --exit-policy fixed --out"
    assert main(arguments("tune", checkpoint, *files, goal, tmp_path)) == 1
    assert "no policy that was tried meets --max-bleu-loss -100" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"tune.json", "tune.png", "tune.txt"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-average-exit 0.5", "--max-average-exit 0.5: must be 1 or more"),
        ("--min-speedup nan", "must be a finite number"),
        ("--min-speedup 2 --exit-policy learned", "has no halting classifier"),
        ("--min-speedup 2 --exit-policy selector", "needs --selector"),
        ("--min-speedup 2 --exit-policy fast", "must be one of"),
        ("--min-speedup 2 --encoder-depth 0", "--encoder-depth 0 is out of range"),
    ],
)
def test_tuning_mistakes_leave_no_output(cli_error, checkpoint, files, tmp_path, flags, message):
    assert message in cli_error("tune", checkpoint, *files, flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_selector_learns_a_rule_that_the_features_hold():
    torch.manual_seed(0)
    features = 5 + 3 * torch.randn(200, 4, dtype=torch.float64)
    hard, chrf = features[:, 2] > 5, torch.zeros(200, 2, 2)
    chrf[:, 1, 1], chrf[~hard, 1, 0] = 50, 50
    fit = fit_selector(features, chrf)
    assert fit.loss < fit.constant_loss / 2
    for probabilities in fit.held_out, cell_probabilities(features, fit.weights):
        n, m = cheapest_cells(probabilities, 0.5)
        assert n.eq(2).all()
        assert m.eq(1 + hard).double().mean() > 0.95


def test_one_command_trains_a_selector_that_decoding_and_tuning_take(
    cli, checkpoint, translator, files, sources, tmp_path
):
    path = tmp_path / "selector.json"
    assert "log loss without source" in cli("selector", checkpoint, *files, "--out", path)
    features = sentence_features(translator, [translator.source_tokens(one)[0] for one in sources])
    weights = torch.tensor(Policy.read(path).selector).view(3, 3, -1)
    n, m = cheapest_cells(cell_probabilities(features, weights), 0.5)
    found = list(translator.stream(sources, policy_file=path, bare=True))
    assert [(*one.encoder_depths, *set(one.exits)) for one in found] == list(
        zip(n.tolist(), m.tolist(), strict=True)
    )

    goal = "--max-average-exit 3 --exit-policy selector --encoder-depth 3 --selector"
    cli("tune", checkpoint, *files, goal, path, "--out", tmp_path)
    assert Policy.read(tmp_path / "policy.json").selector == Policy.read(path).selector
