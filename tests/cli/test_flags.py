"""No value of a flag ends in a traceback."""

import argparse
from pathlib import Path

import pytest
import torch

from depthplug.cli.main import build_parser, main
from tests.helpers import arguments, write_lines

VALUES = {
    int: ["-1", "0", "9" * 30],
    float: ["-1", "nan", "inf", "1e308", "1e-320"],
    Path: ["", "nowhere/\udcff\n", "/dev/null/x", "."],
    "other": ["", "-1", "0,", "9" * 30, "meta", "\udcff\n"],
}


@pytest.mark.parametrize("command", ["translate", "compare", "score", "shortlist", "prepare"])
def test_hostile_values(command, checkpoint, data, sources, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for lang in "de", "en":
        write_lines(Path(f"text.{lang}"), sources[:3])
    positional, usual = {
        "translate": ([checkpoint], "--input text.de --max-len-b 2"),
        "compare": (["text.de text.de"], "--reference text.en --samples 2"),
        "score": ([checkpoint], "--source text.de --reference text.en"),
        "shortlist": ([data], "--out list --max-sentences 9"),
        "prepare": ([], "-s de -t en --train text --vocab-size 70 --out bin"),
    }[command]
    given = dict(zip(usual.split()[::2], usual.split()[1::2], strict=True))
    parser = build_parser()
    monkeypatch.setattr("depthplug.cli.main.build_parser", lambda: parser)
    (choice,) = (one for one in parser._actions if isinstance(one, argparse._SubParsersAction))
    flags = [
        one for one in choice.choices[command]._actions if one.option_strings and one.nargs != 0
    ]
    threads, number = torch.get_num_threads(), 0
    for action in flags:
        for value in ["x"] if action.choices else VALUES.get(action.type, VALUES["other"]):
            number += 1
            changed = dict(given)
            if "--out" in given:
                changed["--out"] = f"out{number}"
            changed[action.option_strings[0]] = value
            argv = [*arguments(command, *positional), *map("=".join, changed.items())]
            try:
                status = main(argv)
            except SystemExit as stop:
                status = stop.code
            said = capfd.readouterr().err
            assert status == 0 or (said.count("\n"), ": error: " in said) == (1, True), argv
    assert torch.get_num_threads() == threads
