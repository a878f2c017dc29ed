"""An exit policy, checked against a model and made ready to run on it."""

from typing import Any

import torch
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.nn.context import Source
from depthplug.nn.model import TranslationModel
from depthplug.search.classifier import Classifier, Columns
from depthplug.search.drafting import Drafting
from depthplug.search.exit_rules import POLICIES, ExitRule, PerSentence
from depthplug.search.flops import DecoderCost
from depthplug.search.options import Draft
from depthplug.search.policy import Policy
from depthplug.search.scorers import AdaptiveDepth, Scorer
from depthplug.search.selector import cell_probabilities, cheapest_cells
from depthplug.search.shortlist import Shortlist

DEFAULT_THRESHOLD = 0.5
# Any other rule may wait for the device, or keep tensors of its own.
_CAPTURED = {"fixed", "confidence", "sequence", "multinomial", "geometric", "selector", "random"}


def model_sizes(model: TranslationModel) -> dict[str, Any]:
    """What a policy file records of its model."""
    encoder, decoder = model.encoder.config, model.decoder.config
    return {
        "encoder_layers": encoder.layers,
        "decoder_layers": decoder.layers,
        "encoder_embed_dim": encoder.width,
        "decoder_embed_dim": decoder.width,
    }


class Plan:
    """Gives each search its scorer.

    Attributes:
        model: a view at the policy's depths, or at the given view's own where it names none.
        cost: counts the FLOPs of an output.
    """

    def __init__(
        self,
        model: TranslationModel,
        policy: Policy | None = None,
        *,
        shortlist: Shortlist | None = None,
        draft: Draft | None = None,
    ) -> None:
        self.policy = policy = policy or Policy()
        self.shortlist, self.draft = shortlist, draft
        _check_made_for(model, policy)
        self.model = model.at_depth(
            model.encoder.depth if policy.encoder_depth is None else policy.encoder_depth,
            model.decoder.depth if policy.decoder_depth is None else policy.decoder_depth,
        ).with_thoughts(policy.decode_thoughts)
        decoder, name = self.model.decoder, policy.exit_policy
        model.check_combines({"exit_policy": name, "draft_depth": draft and draft.depth})
        if draft is not None and draft.depth >= decoder.depth:
            raise DepthplugError(
                f"--draft-depth {draft.depth} must be below the decoder's depth, "
                f"which is {decoder.depth}"
            )
        if draft is not None:
            try:
                self._drafter = self.model.at_depth(None, draft.depth).decoder
            except DepthplugError as error:
                raise DepthplugError(str(error).replace("decoder", "draft", 1)) from error
        if name != "fixed" and not model.has_every_exit:
            raise DepthplugError(
                f"--exit-policy {name} needs a model whose every exit was trained: "
                "fine-tune it with `fairseq-train --criterion nxm_loss`"
            )
        self._method = name
        if name == "learned":
            if decoder.config.halting is None:
                raise DepthplugError(
                    "--exit-policy learned: this checkpoint has no halting classifier; "
                    "train one with --halting, or use --exit-policy confidence"
                )
            self._method = decoder.config.halting
        self.thresholds = self._checked_thresholds()
        if name == "selector":
            self._selector = _selector_weights(self.model, policy.selector or [])
        if name == "random":
            self._generator = torch.Generator().manual_seed(policy.seed % 2**63)
        self.cost = DecoderCost(
            width=decoder.config.width,
            source_width=model.encoder.config.width,
            ffn_width=sum(one.fc1.out_features for one in decoder.route) // decoder.depth,
            types=len(decoder.dictionary),
            layers=decoder.depth,
            method="fixed" if name == "selector" else self._method,
            slots=decoder.thoughts + 1,
            loops=decoder.config.loops,
            feedback=bool(decoder.feedback) and decoder.config.kv_feedback,
            attention_width=decoder.config.heads * decoder.config.head_width,
            key_width=decoder.config.key_width,
            gated_ffn=decoder.config.gated_ffn,
        )

    def check_pair(self, pair: str) -> None:
        """Refuse an exit block that has learned other languages than such as "en-de"."""
        learned = self.model.traits.block_pair
        for name, stack in self.model.stacks.items():
            if stack.blocks.at(stack.depth) and learned not in (None, pair):
                raise DepthplugError(
                    f"--{name}-depth {stack.depth} was trained for {learned} alone: "
                    f"run `depthplug retrofit` with text for {pair}"
                )

    def _checked_thresholds(self) -> tuple[float, ...]:
        given = self.policy.exit_thresholds
        if given is not None and self._method in ("sequence", "multinomial"):
            raise DepthplugError(
                f"--exit-thresholds: this checkpoint's {self._method} classifier takes none, "
                "as it chooses its likeliest exit"
            )
        count = 1 if self._method == "selector" else self.model.decoder.config.layers - 1
        given = given or (DEFAULT_THRESHOLD,)
        if len(given) not in (1, count):
            allowed = "1" if count <= 1 else f"1, or {count}: one for each layer below the top"
            raise DepthplugError(f"--exit-thresholds has {len(given)} values, but needs {allowed}")
        return given * count if len(given) == 1 else given

    @property
    def signature(self) -> tuple[object, ...] | None:
        """What decides a step of its scorer, or None if a graph may not capture that."""
        if self._method not in _CAPTURED or type(self).rule is not Plan.rule:
            return None
        decoder = self.model.decoder
        return decoder.table, decoder.signature, self._method, self.thresholds, self.draft

    @property
    def waits(self) -> bool:
        """Whether each of its steps waits for the device."""
        return self.draft is not None or self.signature is None

    def scorer(self, rows: int, beam: int, columns: Columns | None = None) -> Scorer:
        """For a search of so many rows."""
        classifier = Classifier(decoder := self.model.decoder, columns)
        if self.draft is not None:
            self.draft.check_beam(beam)
            return Drafting(classifier, rows, self._drafter, self.draft.tokens)
        kind = Scorer if self._method == "fixed" else AdaptiveDepth
        return kind(classifier, decoder.new_cache(rows, beam))

    def encode(self, src_tokens: Tensor) -> tuple[Source, list[int], ExitRule | None]:
        """Of (batch, time) tokens, with each sentence's encoder depth, and any rule for them."""
        encoder = self.model.encoder
        if self._method == "selector":
            first = encoder.begin(src_tokens)
            chances = cell_probabilities(encoder.first_exit(first).mean(), self._selector)
            depths, exits = cheapest_cells(chances, self.thresholds[0])
            source = encoder.finish(first, (tuple(chosen := depths.tolist()),))
            return source, chosen, PerSentence(self.model.decoder.depth, exits)
        source = encoder.encode_batch(src_tokens)
        rule = None if self._method == "fixed" else self.rule(source)
        return source, [encoder.depth] * len(src_tokens), rule

    def rule(self, source: Source) -> ExitRule:
        """For the sentences that come in together."""
        build = POLICIES[self.policy.exit_policy]
        assert build is not None
        return build(self, source)

    def draw(self, count: int) -> Tensor:
        """On the CPU, so that a seed gives the same exits on every device."""
        limit = self.model.decoder.depth + 1
        return torch.randint(1, limit, (count,), generator=self._generator, device="cpu")


def _check_made_for(model: TranslationModel, policy: Policy) -> None:
    for key, actual in model_sizes(model).items():
        if (expected := (policy.model or {}).get(key, actual)) != actual:
            raise DepthplugError(
                f"the --policy-file was made for a model with {key} {expected}, "
                f"but this one has {actual}"
            )


def _selector_weights(model: TranslationModel, cells: list[list[float]]) -> Tensor:
    """(encoder depth, decoder depth, width + 1), for the cells that the view reaches."""
    encoder, decoder = model.encoder, model.decoder
    n, m, size = encoder.config.layers, decoder.config.layers, encoder.config.width + 1
    if len(cells) != n * m or any(len(cell) != size for cell in cells):
        raise DepthplugError(
            f"the --policy-file's selector must have {n * m} cells of {size} weights"
        )
    weights = encoder.version.new_tensor(cells, dtype=torch.float32)
    return weights.view(n, m, size)[: encoder.depth, : decoder.depth]
