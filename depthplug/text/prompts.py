"""Language pairs that a model is told of in words, or that it does not record."""

import logging
from dataclasses import replace

from depthplug.base.errors import DepthplugError
from depthplug.text.languages import UNKNOWN_LANGUAGE, language_code, language_name
from depthplug.text.subwords import build_segmenter
from depthplug.text.tags import NO_PAIR, TARGET, PublishedTags
from depthplug.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def with_pair(
    vocabulary: Vocabulary, source: str | None, target: str | None, prompt: str | None
) -> Vocabulary:
    """For the arguments of `load`. With a prompt or a new pair, it offers that pair alone."""
    tags = vocabulary.tags
    if not isinstance(tags, PublishedTags) or (tags.has_languages and not tags.has_prompts):
        if prompt is not None:
            raise DepthplugError("--prompt needs a published model without language tokens")
        return vocabulary
    if prompt is not None:
        return _only(vocabulary, source, target, prompt)
    if source and target and not tags.has_languages:
        return _only(vocabulary, source, target, "")
    follows_any = tags.has_prompts and NO_PAIR in tags.listed
    return with_usual_prompt(vocabulary, source or "en", target) if follows_any else vocabulary


def with_usual_prompt(vocabulary: Vocabulary, source: str, target: str | None) -> Vocabulary:
    """If its pairs are named as T5's are and this is none of them, it is named in the same way."""
    tags = vocabulary.tags
    if not (isinstance(tags, PublishedTags) and tags.has_prompts and target):
        return vocabulary
    try:
        vocabulary.matching_pairs(source, target, "")
    except DepthplugError:
        prompt = f"translate {language_name(source)} to {language_name(target)}:"
        logger.info("each sentence gets the prompt '%s'", prompt)
        return _only(vocabulary, source, target, prompt)
    return vocabulary


def _only(
    vocabulary: Vocabulary, source: str | None, target: str | None, prompt: str
) -> Vocabulary:
    assert isinstance(vocabulary.tags, PublishedTags)
    pair = "-".join(language_code(one or UNKNOWN_LANGUAGE) for one in (source, target))
    words = tuple(build_segmenter(vocabulary.pipeline, source=True).split(prompt.strip()))
    layout = vocabulary.tags.layout
    if words and TARGET not in layout.source_prefix:
        layout = layout._replace(source_prefix=(*layout.source_prefix, TARGET))
    tokens = {pair: words} if TARGET in layout.source_prefix else {}
    tags = PublishedTags(listed=(pair,), layout=layout, tokens=tokens)
    return replace(vocabulary, tags=tags).for_pair(pair)
