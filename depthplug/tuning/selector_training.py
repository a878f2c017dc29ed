"""Training the per-sentence selector: a logistic regression for each cell."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.evaluation.decoding import decode_in_turns
from depthplug.evaluation.grid import choose_cells, fixed_policies, sentence_chrf
from depthplug.evaluation.significance import Scoring
from depthplug.search.plan import DEFAULT_THRESHOLD, model_sizes
from depthplug.search.policy import Policy
from depthplug.search.selector import cell_probabilities, cheapest_cells
from depthplug.text.metrics import References
from depthplug.translator.api import Translator
from depthplug.translator.rounds import batches

FOLDS = 5
_DECAYS = 10.0, 1.0, 0.1, 0.01
_BATCH_SIZE = 64


@dataclass(frozen=True)
class SelectorFit:
    """A selector, and how it does on sentences that it has not seen.

    Attributes:
        weights: (N, M, width + 1), as `cell_probabilities` takes them.
        held_out: (sentences, N, M), each sentence's probabilities from a fit without its fold.
        loss, constant_loss: the held-out log loss, with and without a look at the source.
    """

    weights: Tensor
    held_out: Tensor
    decay: float
    loss: float
    constant_loss: float


@torch.no_grad()
def sentence_features(translator: Translator, sources: list[list[int]]) -> Tensor:
    """(sentences, width) on the CPU: what the selector sees of each source's token indices."""
    encoder = translator.model.encoder
    features: dict[int, Tensor] = {}
    for batch in batches([len(one) for one in sources], _BATCH_SIZE):
        begun = encoder.begin(translator.pad([sources[place] for place in batch]))
        features.update(zip(batch, encoder.first_exit(begun).mean().cpu(), strict=True))
    return torch.stack([features[place] for place in range(len(sources))]).double()


def _regress(features: Tensor, labels: Tensor, decay: float) -> Tensor:
    """(sentences, width) features and (sentences, N, M) labels to (N, M, width + 1) weights."""
    mean, spread = features.mean(dim=0), features.std(dim=0, correction=0).clamp(min=1e-6)
    inputs, targets = (features - mean) / spread, labels.flatten(1)
    matrix = features.new_zeros(targets.size(1), features.size(1), requires_grad=True)
    bias = ((targets.sum(dim=0) + 0.5) / (len(targets) + 1)).logit().requires_grad_()
    optimizer = torch.optim.LBFGS([matrix, bias], max_iter=50, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        logits = F.linear(inputs, matrix, bias)
        misfit = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(inputs)
        loss = misfit + decay / 2 * matrix.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    raw = matrix.detach() / spread
    return torch.column_stack([raw, bias.detach() - raw @ mean]).unflatten(0, labels.shape[1:])


def fit_selector(features: Tensor, chrf: Tensor) -> SelectorFit:
    """Learn which cells have a sentence's best chrF. Cross-validation chooses the weight decay.

    Args:
        features: (sentences, width).
        chrf: (sentences, N, M).
    """
    labels = chrf.eq(chrf.amax(dim=(1, 2), keepdim=True)).to(features.dtype)
    folds = torch.arange(len(features), device=features.device) % FOLDS

    def cross_validate(inputs: Tensor, decay: float) -> tuple[float, float, Tensor]:
        held_out = torch.empty_like(labels)
        for out in (folds == fold for fold in range(FOLDS)):
            weights = _regress(inputs[~out], labels[~out], decay)
            held_out[out] = cell_probabilities(inputs[out], weights)
        return F.binary_cross_entropy(held_out, labels).item(), decay, held_out

    loss, decay, held_out = min(cross_validate(features, decay) for decay in _DECAYS)
    constant_loss, _, _ = cross_validate(features[:, :1] * 0, 1.0)
    return SelectorFit(_regress(features, labels, decay), held_out, decay, loss, constant_loss)


def train_selector(
    translator: Translator,
    sources: list[str],
    references: References,
    scoring: Scoring,
    options: dict[str, Any],
) -> tuple[Policy, dict[str, Any]]:
    """Decode sources that each fit the model at every cell, and fit a selector to their chrF.

    Returns:
        The policy, and what its file records of the training.
    """
    cells = sorted(choose_cells(translator))
    decodings = decode_in_turns(translator, fixed_policies(cells), sources, options)
    table = sentence_chrf(decodings, references, scoring)
    chrf = torch.tensor(table, device="cpu").view(len(sources), *cells[-1])
    tokens = [translator.source_tokens(line)[0] for line in sources]
    fit = fit_selector(sentence_features(translator, tokens), chrf)

    n, m = cheapest_cells(fit.held_out, DEFAULT_THRESHOLD)
    figures = {
        "sentences": len(sources),
        "weight_decay": fit.decay,
        "cross_validated": {
            "log_loss": fit.loss,
            "log_loss_without_source": fit.constant_loss,
            "mean_encoder_depth": n.double().mean().item(),
            "mean_decoder_depth": m.double().mean().item(),
            "mean_sentence_chrf": chrf[range(len(chrf)), n - 1, m - 1].mean().item(),
            "mean_sentence_chrf_at_full_depth": chrf[:, -1, -1].mean().item(),
        },
    }
    weights, sizes = fit.weights.flatten(0, 1).tolist(), model_sizes(translator.model)
    return Policy(exit_policy="selector", selector=weights, model=sizes), figures
