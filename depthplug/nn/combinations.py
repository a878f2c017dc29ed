"""The one table of the options that do not combine. All others do.

A *pattern* is a flag, which matches whenever the flag is on, or a flag with one of its values.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from depthplug.base.errors import DepthplugError, flag

if TYPE_CHECKING:
    from depthplug.nn.config import StackConfig

ENSEMBLE, STOCK_SEARCH = "an ensemble", "fairseq's search"
EXPORT = "an export to fairseq or CTranslate2"
PROBE, SELECTOR, TUNE = (f"depthplug {one}" for one in ("probe", "selector", "tune"))
SKIPPING = "depthplug retrofit --minutes 0"
THRESHOLD_POLICIES = ["confidence", "learned", "selector"]
"""`add_policy` adds those of the user."""
_NO_FLAGS = ENSEMBLE, STOCK_SEARCH, EXPORT, PROBE, SELECTOR, TUNE, SKIPPING
_OFF: dict[str, tuple[object, ...]] = {  # The values beside None. For others, 0 and "none".
    "loops": (1,),
    "rotary_stretch": (1,),
    "rms_epsilon": (1e-6,),
    "exit_block_layers": (1,),
    "nxm_passes": (1,),
    "exit_policy": ("fixed",),
    "exit_weights": (),
    "gate_encoder_target": (),
    "gate_decoder_target": (),
}


@dataclass(frozen=True)
class Rule:
    """Each pattern of `subjects` excludes all of `others`, or `needs` one of them."""

    subjects: Sequence[str]
    needs: bool
    others: Sequence[str] | Callable[[], Sequence[str]]
    reason: str = ""

    @property
    def patterns(self) -> Sequence[str]:
        return self.others() if callable(self.others) else self.others


def _each(name: str, values: str) -> list[str]:
    return [f"{name} {value}" for value in values.split()]


def _designs_without(ability: str) -> list[str]:
    """Designs say what they can do. They are read late, as they import PyTorch."""
    from depthplug.nn.residuals import RESIDUALS

    return [f"--residual {name}" for name, one in RESIDUALS.items() if not getattr(one, ability)]


def _policies_with_thresholds() -> list[str]:
    return [f"--exit-policy {one}" for one in THRESHOLD_POLICIES]


def _needs(subjects: str, name: str, values: str = "", reason: str = "") -> Rule:
    return Rule(subjects.split(", "), True, _each(name, values) or [name], reason)


def _excludes(subjects: Sequence[str], others: Any, reason: str = "") -> Rule:
    return Rule(subjects, False, others, reason)


_RECURRENT = "--recurrence", "--loops"
_EXITS = "--halting", "--exit-untied", "--exit-policy", TUNE, SELECTOR
_OF_T5 = "--rms-norm", "--gated-ffn", "--attention-head-dim", "--relative-buckets"
_OF_LLAMA = "--rotary-base", "--key-heads", "--qk-norm", "--no-bias"
_MANY_EXITS = _each("--criterion", "nxm_loss exit_oracle_loss")

RULES = (
    _excludes(
        [*_MANY_EXITS, *_EXITS, "--decoder-depth", "--draft-depth"],
        _RECURRENT,
        "a recurrent decoder has one exit",
    ),
    _excludes(
        ["--latent-layers", "--decoder-layerdrop", EXPORT, PROBE, "--arch depth_masked_lm"],
        _RECURRENT,
        "it needs a single walk over the layers",
    ),
    _excludes(_RECURRENT, partial(_designs_without, "is_stock"), "recurrence takes pre and post"),
    _excludes(["--loops"], ["--recurrence"]),
    _excludes(["--interleaved-subsets"], ["--thought-tokens"]),
    _excludes(_EXITS, ["--latent-layers"], "a model with gates has one exit"),
    _excludes(
        ["--latent-layers"],
        partial(_designs_without, "takes_gates"),
        "a closed layer would still change the stream, so use --residual pre",
    ),
    _excludes(_each("--latent-layers", "encoder both"), ["--encoder-layerdrop"]),
    _excludes(_each("--latent-layers", "decoder both"), ["--decoder-layerdrop"]),
    _excludes([EXPORT], partial(_designs_without, "is_stock"), "these formats have pre and post"),
    _excludes(
        [EXPORT],
        [*_OF_T5, *_OF_LLAMA, "--classifier-bias", "--start-from-bos"],
        "use --format depthplug",
    ),
    _excludes(
        ["--relative-buckets"], partial(_designs_without, "is_stock"), "it takes pre and post"
    ),
    _excludes(["--relative-buckets"], _RECURRENT),
    _excludes(["--rotary-base"], ["--encoder-learned-pos", "--decoder-learned-pos"]),
    _excludes(["--rotary-gap"], ["--shared-layers", "--exit-blocks"]),
    _needs("--rotary-stretch, --rotary-gap", "--rotary-base"),
    _needs("--rms-epsilon", "--rms-norm"),
    _excludes(["--classifier-bias"], ["--exit-untied"]),
    _excludes(
        ["--exit-blocks"],
        ["--halting", "--exit-untied", "--exit-policy", SELECTOR, "--latent-layers", *_RECURRENT],
        "each of its depths takes a way of its own",
    ),
    _excludes(
        [SKIPPING],
        ["--halting", "--exit-untied", "--latent-layers", *_RECURRENT],
        "each of its depths takes a way of its own",
    ),
    _excludes([SKIPPING], partial(_designs_without, "is_stock"), "it takes pre and post"),
    _excludes(["--exit-blocks"], partial(_designs_without, "is_stock"), "blocks take pre and post"),
    _excludes(["--draft-depth"], ["--exit-policy"]),
    _excludes(["--exit-policy"], [ENSEMBLE]),
    _excludes(
        ["--exit-policy", "--shortlist", "--draft-depth"],
        [STOCK_SEARCH],
        "--sampling, diverse beams, --constraints and --score-reference use that",
    ),
    _excludes(["--autocast bf16"], ["--fp16", "--amp"]),
    _excludes(_each("--precision", "fp32 bf16 int8"), ["--fp16"]),
    _needs("--halting", "--criterion", "exit_oracle_loss", "--halting none drops a classifier"),
    _needs("--exit-untied", "--criterion", "nxm_loss exit_oracle_loss"),
    _needs(
        "--latent-layers", "--criterion", "latent_depth_loss", "--latent-layers none drops gates"
    ),
    _needs("--criterion latent_depth_loss", "--latent-layers"),
    _needs("--exit-blocks", "--criterion", "exit_block_loss", "--exit-blocks none drops them"),
    _needs("--criterion exit_block_loss, --exit-block-layers", "--exit-blocks"),
    _needs("--encoder-blocks, --exit-block-ffn-dim", "--exit-blocks"),
    _needs("--gate-encoder-target", "--latent-layers", "encoder both"),
    _needs("--gate-decoder-target", "--latent-layers", "decoder both"),
    _needs("--residual-block", "--residual", "block-attnres"),
    _needs("--nxm-exits-per-token, --nxm-passes", "--nxm-mode", "sampled"),
    _needs("--exit-weights, --exit-gradient-scale", "--exit-mode", "aligned"),
    _needs("--exit-paths", "--exit-mode", "mixed"),
    _needs("--exit-alpha, --exit-freeze-model", "--halting"),
    _needs("--exit-sigma", "--halting", "multinomial geometric"),
    Rule(["--exit-thresholds"], True, _policies_with_thresholds),
    _needs("--draft-tokens", "--draft-depth"),
    _needs("--thought-tokens", "--recurrence", "lrt ponder"),
    _needs(
        "--no-cross-token-recurrence, --no-kv-feedback, --interleaved-subsets",
        "--recurrence",
        "lrt",
    ),
    _needs(
        "--recurrence ponder, --no-cross-token-recurrence, --sample-thought-tokens",
        "--thought-tokens",
    ),
)


def check(options: Mapping[str, Any]) -> None:
    """Refuse the first two of `options` that break a rule, and name both.

    The keys are as in Python. An option that is left out is unknown here, so no rule needs it.
    """
    known = {key if key in _NO_FLAGS else flag(key): key for key in options}
    on: dict[str, str] = {}  # Each pattern that matches, and how the user wrote it.
    for name, key in known.items():
        if (value := options[key]) not in (None, *_OFF.get(key, (0, "", "none"))):
            on[name] = written = name if value is True else f"{name} {value}"
            on[written] = written
    for rule in RULES:
        for subject in (on[one] for one in rule.subjects if one in on):
            found = [on[one] for one in rule.patterns if one in on]
            reason = f": {rule.reason}" if rule.reason else ""
            if found and not rule.needs:
                raise DepthplugError(f"{subject} cannot be combined with {found[0]}{reason}")
            if rule.needs and not found and (name := rule.patterns[0].split()[0]) in known:
                wanted = " or ".join(rule.patterns).replace(f" or {name} ", " or ")
                given = f", not {on[name]}" if name in on else ""
                raise DepthplugError(f"{subject} needs {wanted}{given}{reason}")


def check_stacks(stacks: Mapping[str, "StackConfig"], options: Mapping[str, Any]) -> None:
    """As `check`, beside the options of a model with these stacks, which are in their order."""
    *_, top = stacks.values()
    gated = {name: one for name, one in stacks.items() if one.gated}
    own = {
        "halting": top.halting,
        "exit_untied": top.untied_exits,
        "exit_blocks": ",".join(map(str, top.exit_blocks)),
        "latent_layers": "both" if len(gated) > 1 else next(iter(gated), None),
        "recurrence": top.recurrence,
        "thought_tokens": top.thought_tokens,
        "loops": top.loops,
        "attention_head_dim": top.own_head_width,
        "start_from_bos": top.starts_from_bos,
        "key_heads": top.own_key_heads,
        "no_bias": not top.bias,
        **{x: getattr(top, x) for x in ("rms_norm", "gated_ffn", "qk_norm", "rotary_base")},
        **{x: getattr(top, x) for x in ("relative_buckets", "classifier_bias")},
    }
    # Without --residual the stacks may differ, and then gates care only for their own.
    for stack in gated.values() or [top]:
        check({**options, **own, "residual": stack.residual})
