"""An exit policy as plain data: from flags, and to and from a policy file."""

import logging
import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from depthplug.base.errors import DepthplugError, check_at_least, check_choice
from depthplug.base.outputs import whole_file, write_json
from depthplug.base.records import stored_record
from depthplug.base.user_dir import ADVICE
from depthplug.nn import combinations
from depthplug.nn.config import PRECISION_NAMES, PRECISIONS
from depthplug.search.exit_rules import POLICIES

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_SETTINGS = "exit_policy", "exit_thresholds", "encoder_depth", "decoder_depth", "decode_thoughts"
_SETUP = "beam", "precision", "shortlist"

Thresholds = str | float | Sequence[float]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How deep to decode. A depth of None means all layers; a policy exits at or below it.

    Attributes:
        selector: for each cell (1, 1), (1, 2)... its weights, and last its bias.
        seed: of the random policy.
        model: the sizes of the model that a policy file was made for.
        beam, precision, shortlist: those that it was tuned with. The last is a file's path.
    """

    exit_policy: str = "fixed"
    exit_thresholds: tuple[float, ...] | None = None
    encoder_depth: int | None = None
    decoder_depth: int | None = None
    decode_thoughts: int | None = None
    seed: int = 1
    model: dict[str, Any] | None = None
    selector: list[list[float]] | None = None
    beam: int | None = None
    precision: str | None = None
    shortlist: str | None = None

    def __post_init__(self) -> None:
        check_choice("exit_policy", self.exit_policy, POLICIES, ADVICE)
        check_at_least("seed", self.seed, 0, most=2**128)
        check_at_least("beam", 1 if self.beam is None else self.beam, 1)
        check_choice("precision", self.precision or "fp32", PRECISIONS)
        if self.exit_thresholds is not None:
            object.__setattr__(self, "exit_thresholds", parse_thresholds(self.exit_thresholds))
            combinations.check({"exit_thresholds": True, "exit_policy": self.exit_policy})
        elif self.exit_policy == "confidence":
            raise DepthplugError(
                "--exit-policy confidence needs --exit-thresholds, such as 0.7, "
                "or a --policy-file from `depthplug tune`"
            )
        if self.exit_policy == "selector" and self.selector is None:
            raise DepthplugError(
                "--exit-policy selector needs a --policy-file from `depthplug selector`"
            )

    @classmethod
    def from_flags(cls, flags: object) -> "Policy":
        """From attributes named as the flags are. Those that are set overrule a `policy_file`."""
        names = *_SETTINGS, "seed"
        given = {name: value for name in names if (value := getattr(flags, name, None)) is not None}
        stored = getattr(flags, "policy_file", None)
        if stored is None:
            return cls(**given)
        policy = stored if isinstance(stored, Policy) else cls.read(stored)
        if given.get("exit_policy", policy.exit_policy) != policy.exit_policy:
            raise DepthplugError(
                f"--exit-policy {given['exit_policy']} does not fit the --policy-file, "
                f"which holds {policy.exit_policy}: leave the flag out"
            )
        return replace(policy, **given)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Policy":
        kind = "a policy file of `depthplug tune` or `depthplug selector`"
        with stored_record(path, FORMAT_VERSION, "--policy-file", kind) as record:
            if record["format_version"] == 1:
                record = {**_first_setup(record.get("origin") or {}, Path(path)), **record}
            elif record.get("shortlist") is not None:
                record["shortlist"] = str(Path(path).absolute().parent / record["shortlist"])
            known = {one.name for one in fields(cls)}
            policy = cls(**{name: record[name] for name in known & record.keys() | {"exit_policy"}})
            for name in sorted(record.keys() - known - {"format_version", "origin"}):
                raise DepthplugError(f"unknown key '{name}'")
            if not isinstance(policy.model, dict | None):
                raise DepthplugError("'model' must hold the model's sizes by name")
            if not all(math.isfinite(one) for cell in policy.selector or () for one in cell):
                raise DepthplugError("the selector's weights are not finite")
        return policy

    def settings(self) -> dict[str, Any]:
        """What a report says of the policy."""
        setup = {name: one for name in _SETUP[:2] if (one := getattr(self, name)) is not None}
        return {**{name: getattr(self, name) for name in _SETTINGS}, **setup}

    def write(self, path: Path, origin: dict[str, Any]) -> None:
        """With a copy of its shortlist beside it. `origin` tells a reader how it was found."""
        record = {"format_version": FORMAT_VERSION, "origin": origin, **asdict(self)}
        if self.shortlist is not None:
            with whole_file(copy := path.with_name(f"{path.stem}.shortlist.json")) as scratch:
                shutil.copyfile(self.shortlist, scratch)
            record["shortlist"] = copy.name
        write_json(path, record)


def _first_setup(origin: dict[str, Any], path: Path) -> dict[str, Any]:
    """In format 1, `tune` kept these among its notes, and the shortlist where the user had it."""
    if "goal" not in origin:
        return {}
    settings = origin["settings"]
    setup = {"beam": settings["beam"], "precision": PRECISION_NAMES[settings["dtype"]]}
    if (named := settings.get("shortlist")) is not None:
        places = Path(named), path.parent / Path(named).name, path.parent.parent / named
        if found := next(filter(Path.is_file, places), None):
            setup["shortlist"] = str(found.absolute())
        else:
            logger.warning("%s was tuned with the shortlist %s, which is not there", path, named)
    return setup


def parse_thresholds(given: Thresholds) -> tuple[float, ...]:
    """One or more probabilities, from numbers or from text such as "0.9,0.8"."""
    parts: Any = given.split(",") if isinstance(given, str) else given
    try:
        values = tuple(map(float, parts if hasattr(parts, "__iter__") else [parts]))
    except (TypeError, ValueError):
        values = ()
    if not values or not all(0 <= value <= 1 for value in values):
        raise DepthplugError(
            f"--exit-thresholds {given}: must be numbers from 0 to 1, such as 0.7 or 0.8,0.6"
        )
    return values
