"""`tune` against a clock that the test sets."""

import json
from dataclasses import replace

import pytest

import depthplug
from depthplug.evaluation.decoding import Decoding
from depthplug.search.policy import Policy
from depthplug.tuning import rounds as tuning
from depthplug.tuning.goals import Goal
from depthplug.tuning.trials import MOST_TIMINGS, Trial, best_trial, estimate
from tests.helpers import lines_of


@pytest.mark.parametrize(
    ("name", "bound", "expected"),
    [
        ("max_bleu_loss", 1, 1),
        ("min_speedup", 2.5, 2),
        ("max_average_exit", 6, 0),
        ("max_latency", 5, 1),
        ("max_p95_latency", 5, 2),
        ("min_speedup", 4, None),
    ],
)
def test_each_goal_picks_its_trial(name, bound, expected):
    trials = []
    for bleu, speed, depth in (30, 1, 6), (29, 2, 2), (27, 3, 1):
        times = {"seconds": 6 / speed, "latency": 9 / speed, "p95_latency": 12 / speed}
        figures = {"bleu": bleu, "bleu_loss": 30 - bleu, "speedup": speed, "average_exit": depth}
        trials.append(Trial(Policy(), {**figures, **times}))
    assert best_trial(trials, Goal(name, bound)) is (None if expected is None else trials[expected])


def test_a_slow_spell_in_one_repeat_does_not_move_the_estimate():
    assert estimate([[1, 9], [1, 1]], sum) == (2, 8)
    assert estimate([[1, 9], [1, 1], [1, 1], [1, 1]], sum) == (2, 0)


@pytest.fixture
def tune(cli, checkpoint, corpus, tmp_path):
    def call(*flags):
        text = "--source", corpus / "test.de", "--reference", corpus / "test.en"
        cli(
            "tune",
            checkpoint,
            *text,
            "--exit-policy fixed --latency-lines 4",
            *flags,
            "--out",
            tmp_path,
        )
        trials = json.loads((tmp_path / "tune.json").read_text())["trials"]
        (chosen,) = (one for one in trials if one["chosen"])
        return chosen, trials

    return call


def set_clock(monkeypatch, seconds, text=lambda policy, number, own: own):
    """`seconds` gets a policy, and how often that has been timed before. `text` sets outputs."""
    decode, seen = tuning.decode_in_turns, []

    def timed(translator, policies, *rest):
        found = []
        for policy, one in zip(policies, decode(translator, policies, *rest), strict=True):
            lines = [
                replace(x, text=text(policy, at, x.text)) for at, x in enumerate(one.translations)
            ]
            found.append(Decoding(lines, [seconds(policy, seen.count(policy))]))
            seen.append(policy)
        return found

    monkeypatch.setattr(tuning, "decode_in_turns", timed)


@pytest.mark.parametrize("goal", ["--max-bleu-loss 100", "--min-speedup 2.5"])
def test_one_noisy_second_does_not_change_the_choice(tune, monkeypatch, goal):
    def seconds(policy, before):
        return 0.1 * policy.decoder_depth + (policy.decoder_depth == 1 and not before)

    set_clock(monkeypatch, seconds)
    chosen, trials = tune(goal, "--encoder-depth 3 --beam 1 --precision fp32")
    assert (chosen["decoder_depth"], chosen["speedup"]) == (1, pytest.approx(3))
    assert 2 < chosen["timings"] < MOST_TIMINGS
    assert len(trials) == 3


def test_bleu_decides_what_the_timings_cannot(tune, monkeypatch, corpus):
    references = lines_of(corpus / "test.en")
    set_clock(
        monkeypatch,
        lambda policy, before: 1 + 0.001 * policy.decoder_depth + 0.1 * before,
        lambda policy, number, _: references[number][: None if policy.decoder_depth == 2 else 15],
    )
    chosen, trials = tune("--max-bleu-loss 100 --encoder-depth 3 --beam 1 --precision fp32")
    assert {one["timings"] for one in trials} == {MOST_TIMINGS}
    assert chosen["bleu"] == max(one["bleu"] for one in trials) > trials[-1]["bleu"]
    assert chosen["decoder_depth"] == 2


def test_a_budget_of_latency_searches_beam_and_precision(
    tune, cli, checkpoint, data, corpus, sources, monkeypatch, tmp_path, tmp_path_factory
):
    def latencies(ways, _, count):
        policies = [one.options["policy_file"] for one in ways]
        return [
            [x.decoder_depth * x.beam * (1 if x.precision == "int8" else 2)] * count
            for x in policies
        ]

    monkeypatch.setattr(tuning, "time_alone", latencies)
    monkeypatch.setattr(tuning, "_PRECISION_TOLERANCE", 100)
    shortlist = tmp_path_factory.mktemp("lists") / "list.json"
    cli("shortlist", data, "--frequent 20 --per-token 3 --out", shortlist)
    chosen, trials = tune("--max-p95-latency 1 --encoder-depth 3 --shortlist", shortlist)
    assert {one["beam"] for one in trials} == {5, 2, 1}
    assert [chosen[key] for key in ("decoder_depth", "beam", "precision", "latency")] == [
        1,
        1,
        "int8",
        1,
    ]

    def scores(translator, **options):
        return [one.score for one in translator.stream(sources, warn=False, **options)]

    rounded = depthplug.load(checkpoint, precision="int8")
    expected = scores(rounded, decoder_depth=1, beam=1, shortlist=shortlist)
    shortlist.unlink()  # The policy has a copy.
    policy = tmp_path / "policy.json"
    assert scores(depthplug.load(checkpoint), policy_file=policy) == expected
    assert scores(depthplug.load(checkpoint, precision="fp32"), policy_file=policy) != expected
    assert scores(rounded, policy_file=policy, shortlist=False) != expected
    printed = cli(
        "translate", checkpoint, "--json --policy-file", policy, "--input", corpus / "test.de"
    )
    found = [json.loads(one)["score"] for one in printed.splitlines()]
    assert found == [round(one, 4) for one in expected]


def test_the_grid_times_single_sentences(cli, checkpoint, corpus, tmp_path):
    text = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    cli("grid", checkpoint, *text, "--encoder-depth 3 --latency-lines 5 --out", tmp_path)
    for cell in json.loads((tmp_path / "grid.json").read_text())["cells"]:
        assert 0 < cell["latency"] <= cell["p95_latency"]
        assert any(f" {cell['p95_latency']:.1f} " in one for one in lines_of(tmp_path / "grid.txt"))
