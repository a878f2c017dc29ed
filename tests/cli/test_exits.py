"""Policy files, and the ways to see each token's exit."""

import json
import math
import re
import sys

import pytest

from depthplug.search.policy import Policy

FLAGS = "--exit-policy confidence --exit-thresholds 0.6 --beam 2"


@pytest.fixture(scope="module")
def expected(translator, sources):
    return list(
        translator.stream(sources, exit_policy="confidence", exit_thresholds=0.6, beam=2, bare=True)
    )


def test_json_lines_hold_the_text_and_the_exits(cli, checkpoint, expected, sources, tmp_path):
    (tmp_path / "in").write_text("\n".join(["", *sources]), "utf-8")
    printed = cli("translate", checkpoint, FLAGS, "--bare --json --input", tmp_path / "in")
    blank, *records = map(json.loads, printed.splitlines())
    assert (blank["text"], blank["exits"]) == ("", [])
    for record, one in zip(records, expected, strict=True):
        assert (record["text"], record["exits"]) == (one.text, list(one.exits))
        assert len(record["symbols"]) == len(record["probabilities"]) == one.tokens
        assert record["symbols"][-1] == "</s>"


def test_exits_are_coloured_in_a_terminal_alone(cli, checkpoint, corpus, expected, monkeypatch):
    command = "translate", checkpoint, FLAGS, "--bare --show-exits --input", corpus / "test.de"
    exits = [depth for one in expected for depth in one.exits]
    assert [int(word.rpartition("|")[2]) for word in cli(*command).split()] == exits
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    painted = re.findall(r"\x1b\[38;5;(\d+)m\S+(\S)\x1b\[0m", cli(*command))
    assert ["₀₁₂₃".index(digit) for _, digit in painted] == exits
    assert len(set(painted)) == len(dict(painted)) == 3


def test_the_profile_counts_every_token(cli, checkpoint, corpus, expected, tmp_path):
    cli("exits", checkpoint, FLAGS, "--source", corpus / "test.de", "--out", tmp_path)
    report = json.loads((tmp_path / "exits.json").read_text())
    tokens = [pair for one in expected for pair in zip(one.exits, one.log_probs, strict=True)]
    assert report["by_exit"] == [sum(depth == n for depth, _ in tokens) for n in (1, 2, 3)]
    for table in "by_position", "by_probability":
        assert list(map(sum, zip(*report[table], strict=True))) == report["by_exit"]
    assert report["by_probability"][7][0] == sum(
        n == 1 and 0.7 <= math.exp(p) < 0.8 for n, p in tokens
    )
    assert (tmp_path / "exits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_overrule_a_policy_file(translator, sources, expected, tmp_path, encoding):
    path = tmp_path / "policy.json"
    Policy(exit_policy="confidence", exit_thresholds=0.1, decoder_depth=2).write(path, {})
    path.write_text(path.read_text(), encoding, newline="\r\n")
    options = {"policy_file": path, "exit_thresholds": [0.6, 0.6], "decoder_depth": 3, "beam": 2}
    assert list(translator.stream(sources, bare=True, **options)) == expected


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, "", "policy.json: No such file"),
        ('{"format_version": 1, "exit_po', "", "is not valid JSON: Unterminated string"),
        ('{"format_version": 1, "exit_policy": "fixed", "depth": 2}', "", "unknown key 'depth'"),
        ('{"format_version": 1, "cells": []}', "", "is not a policy file"),
        ("[1]", "", "is not a policy file"),
        ('{"format_version": 3}', "", "format version 3, and this depthplug reads up to 2"),
        ('{"format_version": 1, "exit_policy": "fixed", "model": [[1, 2]]}', "", "sizes by name"),
        ('{"format_version": 1, "exit_policy": "selector", "selector": [["a"]]}', "", "is damaged"),
        ('{"format_version": 1, "exit_policy": "fixed", "decoder_depth": "2"}', "", "out of range"),
        ('{"format_version": 1, "exit_policy": "learned"}', "", "has no halting classifier"),
        ('{"format_version": 1, "exit_policy": "fixed"}', "--exit-policy random", "holds fixed"),
    ],
)
def test_a_bad_policy_file_gets_one_line(
    cli_error, checkpoint, corpus, tmp_path, content, flags, message
):
    path = tmp_path / "policy.json"
    if content is not None:
        path.write_text(content)
    command = "translate", checkpoint, flags, "--input", corpus / "test.de", "--policy-file", path
    assert message in cli_error(*command)
