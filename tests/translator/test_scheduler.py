"""Concurrent calls in one running batch."""

import asyncio
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

import depthplug
from depthplug.search.beam import BeamSearch
from depthplug.translator.lanes import Lane
from depthplug.translator.scheduler import Scheduler


@pytest.fixture
def own(checkpoint):
    return depthplug.load(checkpoint, device="cpu")


@pytest.fixture
def steps(monkeypatch):
    """Each step's number of sentences. No turn is taken until its `gate` is set."""

    class Steps(list):
        gate = threading.Event()

    found, step, turn = Steps(), BeamSearch.step, Lane.turn
    monkeypatch.setattr(BeamSearch, "step", lambda x: found.append(x.running) or step(x))
    monkeypatch.setattr(Lane, "turn", lambda lane: found.gate.wait() and turn(lane))
    yield found
    found.gate.set()


def submit(translator, lines, **options):
    return translator.scheduler.submit(translator.call(**options), list(enumerate(lines, 1)))


def test_async_calls_give_what_translate_gives(own, sources):
    ways = [
        {},
        {"beam": 1, "decoder_depth": 1},
        {"nbest": 2, "encoder_depth": 2},
        {"exit_policy": "confidence", "exit_thresholds": 0.5},
        {"beam": 1, "draft_depth": 1},
        {"sampling": True, "seed": 3},
        {"exit_policy": "random", "seed": 3},
    ]
    texts = [sources[:3], ["", "<b>Der Hund</b> {x}"], [], [" ".join(sources[:4])], sources * 4]
    cases = [(lines, options) for lines in texts for options in ways]

    async def at_once():
        return await asyncio.gather(*(own.translate_async(x, **options) for x, options in cases))

    for found, (lines, options) in zip(asyncio.run(at_once()), cases, strict=True):
        expected = own.translate(lines, **options)
        if "nbest" in options:
            found, expected = ([[x.text for x in one] for one in xs] for xs in (found, expected))
        assert found == expected


def test_calls_share_their_steps(own, sources, steps, monkeypatch):
    run = Scheduler._run  # It begins when all have come.
    monkeypatch.setattr(Scheduler, "_run", lambda x: steps.gate.wait() and run(x))
    futures = [submit(own, [one], min_len=3, max_len_b=3, bare=True) for one in sources[:8]]
    steps.gate.set()
    assert all(one.result() for one in futures)
    assert steps == [8] * 4


def test_threads_join_the_running_batch(own, sources, steps):
    expected = own.translate(sources[:4])
    first = submit(own, sources[:1])
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda line: own.translate([line]), sources[:4])
        while len(own.scheduler._jobs) < 5:
            threading.Event().wait(0.001)
        steps.clear()
        steps.gate.set()
        assert [one for (one,) in found] == expected
    assert first.result()
    assert max(steps) >= 4


def test_a_long_job_does_not_starve_a_short_one(own, sources, steps):
    options, ended = {"batch_size": 2, "min_len": 3, "max_len_b": 3, "bare": True}, []
    futures = submit(own, sources[:1] * 40, **options), submit(own, sources[:1], **options)
    futures[1].add_done_callback(lambda _: ended.append(len(steps)))
    steps.gate.set()
    futures[0].result()
    assert ended[0] <= 8 < 80 <= len(steps)


def test_a_cancelled_job_frees_its_rows(own, sources, steps, monkeypatch):
    options = {"batch_size": 2, "min_len": 50, "max_len_b": 50, "bare": True}
    expected = own.translate(sources[:1], **options)
    steps.clear()
    long, step = submit(own, sources[:1] * 40, **options), BeamSearch.step
    monkeypatch.setattr(BeamSearch, "step", lambda x: step(x) or long.cancel())
    steps.gate.set()
    with pytest.raises(CancelledError):
        long.result()
    assert [one.text for one in submit(own, sources[:1], **options).result()] == expected
    assert steps == [2, *[1] * 51]


def test_a_job_that_fails_fails_alone(own, sources, steps):
    good = submit(own, sources[:2], min_len=5)
    bad = submit(own, sources[:2], min_len=5, max_len_b=2)
    steps.gate.set()
    with pytest.raises(depthplug.DepthplugError, match="--min-len 5 is above"):
        bad.result()
    assert [one.text for one in good.result()] == own.translate(sources[:2], min_len=5)


def test_the_thread_outlives_a_step_that_fails(own, sources, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BeamSearch, "step", lambda _: [][0])
        with pytest.raises(IndexError):
            submit(own, sources[:2]).result()
    assert [one.text for one in submit(own, sources[:2]).result()] == own.translate(sources[:2])
