"""The methods by which fairseq's commands let a translation task handle text."""

import json
import logging
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from fairseq.data import encoders
from fairseq.sequence_scorer import SequenceScorer
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.generators.lines import generate_by_sentence
from depthplug.tasks.base import data_folder
from depthplug.tasks.text.raw_text import RawText
from depthplug.text.codec import Codec
from depthplug.text.metrics import warn_once
from depthplug.text.tags import Frame
from depthplug.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


class TextHooks(TranslationTask):
    """With these, fairseq-interactive, --scoring and --eval-bleu work on raw text."""

    vocabulary: Vocabulary
    _given_tokenizer: Any = None
    _text: RawText | None = None
    _decoder: Any = None  # the model that the latest generator was built for
    _constrained = _interactive = False

    @cached_property
    def _held_out(self) -> dict[tuple[str, str], dict[Path, Any]]:
        """For each language pair, as `References` takes it."""
        return defaultdict(dict)

    @cached_property
    def _validation_texts(self) -> dict[str | None, RawText]:
        warn_once()
        return {}

    @cached_property
    def framing(self) -> Codec | None:
        """That of a model whose sentences get language tokens or a prompt, once it is built."""
        if self.vocabulary.frame == Frame():
            return None
        return Codec(self.vocabulary, self.src_dict, self.tgt_dict, self.cfg.max_source_positions)

    def vocabulary_of(self, model: Any) -> Vocabulary:
        return self.vocabulary.for_pair(model.pair) if model.pair else self.vocabulary

    def note_targets(self, split: str, langs: tuple[str, str], dataset: Any) -> None:
        """Remember a loaded split, and the file in which `prepare` kept its raw targets."""
        if dataset.tgt is not None:
            stems = f"{split}.{'-'.join(langs)}", f"{split}.{'-'.join(langs[::-1])}", split
            paths = [data_folder(self.cfg) / f"text/{stem}.{langs[1]}" for stem in stems]
            self._held_out[langs][next(filter(Path.is_file, paths), paths[-1])] = dataset.tgt
            self._validation_texts.clear()

    def _raw_text(self, model: Any, **options: Any) -> RawText:
        vocabulary, dictionaries = self.vocabulary_of(model), (self.src_dict, self.tgt_dict)
        positions = min(self.cfg.max_source_positions, model.encoder.max_positions())
        named = vocabulary if model.pair else self.cfg  # as the files spell the languages
        splits = self._held_out[named.source_lang, named.target_lang]
        return RawText(vocabulary, dictionaries, positions, splits, **options)

    def build_tokenizer(self, args: Any) -> None:
        """What `build_bpe` gives applies it."""
        self._given_tokenizer = super().build_tokenizer(args)

    def build_bpe(self, args: Any) -> RawText:
        given = {"tokenizer": self._given_tokenizer, "bpe": super().build_bpe(args)}
        text = self._raw_text(self._decoder, tokenized=self.cfg.tokenized, **given)
        self._text = self.src_dict.raw_text = self.tgt_dict.raw_text = text
        return text

    def get_interactive_tokens_and_lengths(
        self, lines: Sequence[str], encode_fn: Any
    ) -> tuple[list[Tensor], list[int]]:
        """A row holds all sentences of its line. Only the longest must fit the model."""
        assert self._text is not None
        self._interactive, split = True, not (self.cfg.no_split_sentences or self._constrained)
        rows = [
            one or [[self.src_dict.eos()]] for one in self._text.source_pieces(lines, split=split)
        ]
        if self._constrained and any(len(one) > 1 for one in rows):
            raise DepthplugError("with --constraints, no line may be longer than the model's limit")
        tokens = [torch.tensor([*chain(*one)], device="cpu") for one in rows]
        return tokens, [max(map(len, one)) for one in rows]

    def inference_step(
        self,
        generator: Any,
        models: Any,
        sample: Any,
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> Any:
        if self._constrained and constraints is None:
            raise DepthplugError(
                "--constraints works only in fairseq-interactive, which reads them after a tab "
                "on each line"
            )
        step, framing = super().inference_step, self.framing
        if framing is not None and not isinstance(generator, SequenceScorer):
            step = partial(_framed_step, framing)
        if self._interactive and constraints is None:
            tokens, special = sample["net_input"]["src_tokens"], self.src_dict
            end = special.eos() if framing is None else framing.after[-1]
            return generate_by_sentence(
                lambda batch: step(generator, models, batch), tokens, special.pad(), end
            )
        if self._text is not None and self._text.is_on and sample.get("target") is not None:
            self._text.expected.extend(self._text.references(sample))
        return step(generator, models, sample, prefix_tokens, constraints)

    def validation_text(self, model: Any) -> RawText:
        """That of --eval-bleu."""
        if model.pair not in self._validation_texts:
            cfg, tokenizer = self.cfg, None
            if cfg.eval_bleu_detok != "space":
                settings = _json_flag("--eval-bleu-detok-args", cfg.eval_bleu_detok_args)
                tokenizer = encoders.build_tokenizer(
                    Namespace(tokenizer=cfg.eval_bleu_detok, **settings)
                )
            tokenized = cfg.eval_tokenized_bleu or cfg.tokenized
            text = self._raw_text(model, tokenized=tokenized, tokenizer=tokenizer)
            self._validation_texts[model.pair] = text
        return self._validation_texts[model.pair]

    def bleu_generator(self, model: Any) -> Any:
        settings = _json_flag("--eval-bleu-args", self.cfg.eval_bleu_args)
        return self.build_generator([model], Namespace(**settings))

    def _inference_with_bleu(self, generator: Any, sample: Any, model: Any) -> Any:
        """With a new generator, as the selected layers change with the pair and in training."""
        found = self.inference_step(self.bleu_generator(model), [model], sample)
        score, output, reference = self.validation_text(model).validation_bleu(
            sample, [best[0]["tokens"].tolist() for best in found], self.cfg.eval_bleu_remove_bpe
        )
        if self.cfg.eval_bleu_print_samples:
            logger.info("example hypothesis: %s", output)
            logger.info("example reference: %s", reference)
        return score


@torch.no_grad()
def _framed_step(
    codec: Codec,
    generator: Any,
    models: Any,
    sample: Any,
    prefix_tokens: Tensor | None = None,
    constraints: Tensor | None = None,
) -> Any:
    """A given prefix is the start of a target, and so has the model's own in it."""
    if prefix_tokens is None and codec.prefix:
        tokens = sample["net_input"]["src_tokens"]
        prefix_tokens = tokens.new_tensor([codec.prefix] * len(tokens))
    given = {"prefix_tokens": prefix_tokens, "constraints": constraints, "bos_token": codec.start}
    return generator.generate(models, sample, **given)


def _json_flag(name: str, text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError) as error:
        raise DepthplugError(f'{name} {text}: must be JSON, such as {{"beam": 4}}') from error
