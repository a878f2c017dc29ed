import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from torch.utils._python_dispatch import TorchDispatchMode

from depthplug.losses.cross_entropy import chunked_cross_entropy


def problem(dtype=torch.float64, types=13):
    torch.manual_seed(0)
    states = torch.randn(3, 10, 6, dtype=dtype, requires_grad=True)
    classifier = torch.randn(types, 6, dtype=dtype, requires_grad=True)
    return states, classifier, torch.randint(types, (10,)), torch.rand(3, 10, dtype=dtype)


def naive(states, classifier, targets, weights):
    scores = (states @ classifier.t()).log_softmax(dim=2)
    losses, nll = label_smoothed_nll_loss(scores, targets.expand(3, -1), 0.1, reduce=False)
    return (losses * weights).sum(), losses, nll, scores.argmax(dim=2).eq(targets).to(nll.dtype)


def test_label_smoothing_is_fairseqs_and_not_pytorchs():
    scores = torch.tensor([[1 / 2, 1 / 4, 1 / 8, 1 / 8]]).log()
    gold = torch.tensor([0])
    loss = chunked_cross_entropy([scores], torch.eye(4), gold, torch.tensor(1.0), smoothing=0.1)
    assert loss.total.item() == pytest.approx(0.808672, abs=1e-6)


@pytest.mark.parametrize("chunk_rows", [1, 3, 10, 11, None])
def test_chunked_equals_unchunked_in_value_and_gradients(chunk_rows):
    states, classifier, *rest = problem()
    ours = chunked_cross_entropy(
        states.unbind(), classifier, *rest, smoothing=0.1, chunk_rows=chunk_rows
    )
    expected = naive(states, classifier, *rest)
    torch.testing.assert_close(tuple(ours), expected)
    torch.testing.assert_close(
        torch.autograd.grad(3 * ours.total, [states, classifier]),
        torch.autograd.grad(3 * expected[0], [states, classifier]),
    )


def test_a_hopeless_gold_token_has_its_true_loss():
    scores, gold = torch.tensor([[500.0, -500.0]]), torch.tensor([1])
    assert chunked_cross_entropy([scores], torch.eye(2), gold, torch.tensor(1.0)).total == 1000


@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_is_close_and_sums_in_fp32(autocast):
    states, classifier, *rest = problem(torch.float32)
    expected = naive(states, classifier, *rest)[0]
    inputs = (states, classifier) if autocast else (states.half(), classifier.half())
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        total = chunked_cross_entropy(inputs[0].unbind(), inputs[1], *rest, smoothing=0.1).total
    assert total.dtype == torch.float32
    assert total != expected
    torch.testing.assert_close(
        (total, *torch.autograd.grad(total, [states, classifier])),
        (expected, *torch.autograd.grad(expected, [states, classifier])),
        atol=0.05,
        rtol=0.02,
    )


@pytest.mark.parametrize("spread", [0.3, 40.0])
def test_fp16_gradients_are_close_at_a_large_vocabulary(spread):
    """The logits are all small, and the classifier's entries are either small or large."""
    torch.manual_seed(0)
    states, classifier = torch.randn(8, 8) * 0.3 / spread, torch.randn(256_000, 8) * spread
    targets, found = torch.arange(8), []
    for dtype in torch.float16, torch.float64:
        inputs = [one.half().to(dtype).requires_grad_() for one in (states, classifier)]
        total = chunked_cross_entropy(inputs[:1], inputs[1], targets, torch.ones(1, 1)).total
        found.append(
            torch.autograd.grad(total * (2**14 if spread > 1 else 2**10), inputs[1])[0][8:].double()
        )
    assert (found[0] - found[1]).norm() < 0.002 * found[1].norm()


def test_no_tensor_is_larger_than_a_chunk_and_no_logits_are_saved():
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.elements = max(self.elements, result.numel())
            return result

    states, classifier, *rest = problem(types=1000)
    saved = []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x)
    with Largest() as largest, hooks:
        chunked_cross_entropy(states.unbind(), classifier, *rest, chunk_rows=7).total.backward()
    assert largest.elements == 7 * 1000
    assert sum(tensor.numel() for tensor in saved) == states.numel() + classifier.numel()
