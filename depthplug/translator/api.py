"""Raw lines in, translations out: the Python API, on which the commands are built."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast, overload

from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.nn.config import PRECISIONS
from depthplug.nn.masks import padded
from depthplug.nn.model import TranslationModel
from depthplug.search.options import DecodeOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from depthplug.text.codec import Codec
from depthplug.text.copying.glossary import Glossary
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.tags import PublishedTags
from depthplug.text.vocabulary import Vocabulary, list_pairs, split_pair
from depthplug.translator.call import Call, numbered
from depthplug.translator.letters import Letters
from depthplug.translator.scheduler import Scheduler
from depthplug.translator.translation import Scored, Translation

FileT = TypeVar("FileT")

_OPTIONS = [one.name for one in fields(DecodeOptions)]


class Origin(NamedTuple):
    """What a translator keeps of its files.

    Attributes:
        defaults: what an export carries, for all that a call leaves open.
        reload: gives the whole model in another precision, if a policy may choose that.
        reopen: loads it again, and can be pickled.
        on_cut: is called when a depth leaves layers out.
        scheduler: that of all translators with these weights.
    """

    defaults: Policy | None = None
    reload: Callable[[str], TranslationModel] | None = None
    reopen: "Callable[[], Translator] | None" = None
    on_cut: Callable[[], None] | None = None
    scheduler: Scheduler | None = None


class Translator:
    """A loaded model with its text pipeline. `depthplug.load` makes one."""

    def __init__(
        self,
        model: TranslationModel,
        vocabulary: Vocabulary,
        *,
        tokenized: bool = False,
        origin: Origin | None = None,
    ) -> None:
        self.model, self.vocabulary, self.tokenized = model, vocabulary, tokenized
        self.scheduler = (origin and origin.scheduler) or Scheduler()
        self._origin = (origin or Origin())._replace(scheduler=self.scheduler)
        self.defaults, self._reload, *_ = self._origin
        dictionaries = model.encoder.dictionary, model.decoder.dictionary
        positions = model.encoder.config.max_positions
        self.codec = Codec(vocabulary, *dictionaries, positions, tokenized=tokenized)
        self.has_pair = not vocabulary.offered_pairs or model.pair is not None
        self._letters = Letters(self.codec)
        self._files: dict[str, tuple[tuple[int, ...], Any]] = {}
        self._by_pair: dict[str, Translator] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the same files, so no weight goes through a pipe."""
        if self._origin.reopen is None:
            raise DepthplugError("only a translator from depthplug.load can be pickled")
        langs = self.vocabulary.source_lang, self.vocabulary.target_lang
        return _unpickled, (self._origin.reopen, langs if self.has_pair else (), self.tokenized)

    def for_pair(
        self, source_lang: str | None = None, target_lang: str | None = None
    ) -> "Translator":
        """The translator of a multilingual model's one pair that has these languages.

        It shares the weights. Without any language, a translator that has its pair returns itself.
        Of several pairs that fit, it takes that which it was exported or trained for.
        """
        vocabulary = self.vocabulary
        if not vocabulary.offered_pairs:
            langs = vocabulary.source_lang, vocabulary.target_lang
            if (source_lang or langs[0], target_lang or langs[1]) != langs:
                raise DepthplugError(f"this model translates only {'-'.join(langs)}")
            return self
        if self.has_pair and not (source_lang or target_lang):
            return self
        matching = vocabulary.matching_pairs(source_lang, target_lang, "this model")
        traits = self.model.traits
        if (usual := traits.default_pair or traits.block_pair) is not None:
            start, end = split_pair(usual)
            matching = [
                one
                for one in matching
                if (source_lang or one.startswith(f"{start}-"))
                and (target_lang or one.endswith(f"-{end}"))
            ] or matching
        pair, *others = matching
        if others:
            pairs = list_pairs(vocabulary.offered_pairs)
            raise DepthplugError(f"this model translates {pairs}: choose one with -s and -t")
        if pair not in self._by_pair:
            model = self.model.for_pair(pair) if vocabulary.pairs else self.model
            single, defaults = vocabulary.for_pair(pair), self.defaults
            if defaults is not None and single != vocabulary:  # A shortlist serves one pair.
                defaults = replace(defaults, shortlist=None)
            origin = self._origin._replace(defaults=defaults)
            own = Translator(model, single, tokenized=self.tokenized, origin=origin)
            own.has_pair = True
            self._by_pair[pair] = own
        return self._by_pair[pair]

    def for_tokenized_text(self) -> "Translator":
        """The same, but reading and writing tokenised text."""
        other = Translator(self.model, self.vocabulary, tokenized=True, origin=self._origin)
        other.has_pair = self.has_pair
        return other

    @property
    def pair(self) -> str:
        return f"{self.vocabulary.source_lang}-{self.vocabulary.target_lang}"

    @property
    def encoder_layers(self) -> int:
        return self.model.encoder.ceiling

    @property
    def decoder_layers(self) -> int:
        return self.model.decoder.ceiling

    @overload
    def translate(
        self, lines: Iterable[str], *, nbest: int, **options: Any
    ) -> list[list[Scored]]: ...

    @overload
    def translate(
        self, lines: Iterable[str], *, nbest: None = None, **options: Any
    ) -> list[str]: ...

    def translate(self, lines: Iterable[str], *, nbest: int | None = None, **options: Any) -> Any:
        """One translation per line, in order. With `nbest`, each line gets a list with scores.

        The options are the fields of `DecodeOptions`, and the two arguments of `for_pair`.
        """
        return _results(self.stream(lines, nbest=nbest, **options), nbest)

    async def translate_async(
        self, lines: Iterable[str], *, nbest: int | None = None, **options: Any
    ) -> Any:
        """As `translate`. Concurrent calls share batches, and a cancelled one frees its rows."""
        _check_list(lines)
        call, given = self.call(nbest=nbest, **options), list(numbered(lines))
        found = await self.scheduler.translate_async(call, given)
        for number, translation in enumerate(found, 1):
            call.warn(number, translation)
        return _results(found, nbest)

    def stream(
        self, lines: Iterable[str], *, warn: bool = True, **options: Any
    ) -> Iterator[Translation]:
        """As `translate`, but lazy. With `batch_size=1`, each line is answered as it arrives.

        Args:
            warn: log the lines that were cut into pieces or reached the length limit.
        """
        _check_list(lines)
        return self._translations(self.call(**options), lines, warn)

    def _translations(self, call: Call, lines: Iterable[str], warn: bool) -> Iterator[Translation]:
        for window in call.windows(numbered(lines)):
            for (number, _), one in zip(
                window, self.scheduler.translate(call, window), strict=True
            ):
                if warn:
                    call.warn(number, one)
                yield one

    def call(self, **options: Any) -> Call:
        """Check the options of `translate`, and make them ready."""
        own = self.for_pair(options.pop("source_lang", None), options.pop("target_lang", None))
        decoding = own.options(**options)
        plan, glossary = own._plan(decoding), own.glossary(decoding.glossary)
        return Call(own.codec, own._letters, plan, decoding, glossary)

    def options(self, **given: Any) -> DecodeOptions:
        """Those of `translate`. The rest come from a policy file, `defaults` or the model."""
        for name in given.keys() - set(_OPTIONS):
            raise DepthplugError(f"unknown option '{name}': the options are {', '.join(_OPTIONS)}")
        policy, defaults = given.get("policy_file"), self.defaults
        if policy is not None and not isinstance(policy, Policy):
            policy = Policy.read(policy)
        elif policy is None and defaults is not None:
            policy = defaults
            if given.get("exit_policy") not in (None, defaults.exit_policy) or given.get(
                "draft_depth"
            ):
                policy = Policy(
                    encoder_depth=policy.encoder_depth, decoder_depth=policy.decoder_depth
                )
        if given.get("sampling") and given.get("beam") is None:
            given["beam"] = 1
        for name in "beam", "shortlist":
            found = [given.pop(name, None), *(getattr(x, name, None) for x in (policy, defaults))]
            if (first := next((one for one in found if one is not None), None)) is not None:
                given[name] = first
        own = dict(self.model.traits.generation)
        if given.get("unnormalized"):
            own.pop("lenpen", None)
        # A model without languages may do anything with its line, such as summarise it.
        tags, is_named = self.vocabulary.tags, self.vocabulary.target_lang != UNKNOWN_LANGUAGE
        is_prompted = isinstance(tags, PublishedTags) and tags.has_prompts
        translates = (own.pop("split_sentences", True) and not is_prompted) or is_named
        own["bare"] = not (
            translates or given.get("glossary") is not None or given.get("split_sentences")
        )
        own["split_sentences"] = not given.get("bare", own["bare"])
        return DecodeOptions(**{**own, **given, "policy_file": policy})

    def plan(self, **options: Any) -> Plan:
        """Check the options of `translate` against the model."""
        return self._plan(self.options(**options))

    def _plan(self, options: DecodeOptions) -> Plan:
        model, policy = self.model, options.policy()
        if self._reload and policy.precision and PRECISIONS[policy.precision] != model.precision:
            other = self._reload(policy.precision)
            model = other if model.pair is None else other.for_pair(model.pair)
        read = partial(Shortlist.read, vocabulary=self.vocabulary)
        shortlist = self._read("shortlist", options.shortlist, read) if options.shortlist else None
        plan = Plan(model, policy, shortlist=shortlist, draft=options.draft)
        if self.has_pair:
            plan.check_pair(self.pair)
        if self._origin.on_cut and any(x.depth < x.config.layers for x in plan.model.parts):
            self._origin.on_cut()
        return plan

    def glossary(self, given: Any) -> Glossary | None:
        """From the option of that name."""
        if isinstance(given, Glossary | None):
            return given
        if isinstance(given, Mapping):
            return Glossary(given)
        langs = self.vocabulary.source_lang, self.vocabulary.target_lang
        return self._read("glossary", given, partial(Glossary.read, langs=langs))

    def _read(self, option: str, path: Any, read: Callable[[Any], FileT]) -> FileT:
        """The latest file is kept until it changes, as reading costs more than a sentence."""
        if not isinstance(path, str | os.PathLike):
            raise DepthplugError(f"--{option} must be a file's name, not {type(path).__name__}")
        try:
            status = os.stat(path)
        except OSError as error:
            raise DepthplugError(f"--{option} {path}: {error.strerror}") from error
        key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        if (known := self._files.get(option)) is None or known[0] != key:
            known = self._files[option] = key, read(path)  # Another thread may replace it.
        return cast(FileT, known[1])

    def source_tokens(self, line: str) -> list[list[int]]:
        """The token indices of a line, in one piece if it fits the model. A blank one has none."""
        return self.codec.encode(line, split=False).pieces

    def pad(self, rows: Sequence[list[int]], *, left: bool = True) -> Tensor:
        """Token indices as one (batch, time) tensor on the model's device."""
        return padded(rows, self.model.encoder.pad, self.model.encoder.device, left=left)


def _check_list(lines: Iterable[str]) -> None:
    if isinstance(lines, str | bytes):
        raise DepthplugError("translate takes a list of lines, not one string")


def _results(found: Iterable[Translation], nbest: int | None) -> list[Any]:
    return [one.text if nbest is None else list(one.nbest) for one in found]


def _unpickled(
    reopen: Callable[[], Translator], langs: tuple[str, ...], tokenized: bool
) -> Translator:
    translator = reopen().for_pair(*langs) if langs else reopen()
    return translator.for_tokenized_text() if tokenized else translator
