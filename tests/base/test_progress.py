import itertools

from depthplug.base.progress import progress


def test_a_log_gets_a_line_now_and_then(monkeypatch, capsys):
    clock = itertools.count(1e9, 0.01)
    monkeypatch.setattr("tqdm.std.time", clock.__next__)
    assert list(progress(range(9), "quick", "lines")) == list(range(9))
    assert capsys.readouterr().err == ""
    assert sum(1 for _ in progress(range(10_000), "slow", "lines")) == 10_000
    log = capsys.readouterr().err
    assert "\r" not in log
    assert 3 <= log.count("\n") == log.count("slow") <= 5
