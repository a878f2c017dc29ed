"""The C kernel of a step's bookkeeping against the tensor operations that a GPU runs."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from depthplug.kernels import native
from depthplug.search.beams import Beams, Symbols
from depthplug.search.hypotheses import read_log
from depthplug.search.options import SearchOptions
from tests.helpers import EOS, PAD, UNK

pytestmark = pytest.mark.skipif(native.library() is None, reason="needs the C kernels")


def outputs(options, types, limits, prefixes, seed):
    generator, steps = torch.Generator().manual_seed(seed), max(limits) + 1
    beams, done = Beams(len(limits), Symbols(PAD, EOS, UNK), options, torch.device("cpu")), []
    beams.reserve(steps)
    beams.admit(rows := list(range(len(limits))), EOS, limits, prefixes)
    for step in range(steps):
        shape = len(limits), options.beam if step else 1
        logits = 2 * torch.randn(*shape, types, generator=generator)
        logits[:, :, EOS] += types**0.25
        count = beams.advance(
            logits, torch.randint(1, 7, shape, generator=generator).float(), None, None
        )
        done.append(beams.are_done())
        assert count in (None, sum(done[-1]))
    pairs = zip(beams.logs(rows), prefixes, strict=True)
    return done, [one for log, prefix in pairs for one in read_log(log, EOS, options, len(prefix))]


@given(
    options=st.builds(
        SearchOptions,
        beam=st.integers(1, 6),
        min_len=st.integers(0, 2),
        unkpen=st.sampled_from([None, 0.0, 1.5, -3.0]),
        no_repeat_ngram_size=st.integers(0, 3),
    ),
    types=st.sampled_from([5, 6, 16, 37, 300]),
    sentences=st.lists(
        st.tuples(st.integers(2, 7), st.lists(st.sampled_from([EOS, UNK, 4]), max_size=2)),
        min_size=1,
        max_size=4,
    ),
    seed=st.integers(0, 99),
)
def test_c_and_pytorch_agree(options, types, sentences, seed):
    given = options, types, *zip(*sentences, strict=True), seed
    done, found = outputs(*given)
    with patch.object(native, "library", lambda: None):
        also_done, expected = outputs(*given)
    assert done == also_done
    assert [(x.tokens, x.exits) for x in found] == [(x.tokens, x.exits) for x in expected]
    for one, other in zip(found, expected, strict=True):
        assert one.totals == pytest.approx(other.totals, abs=1e-4)
