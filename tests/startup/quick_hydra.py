"""fairseq turns its flags into a config through Hydra, which takes longer than most tests do.

Here Hydra composes once for each choice of task, model and so on, and parses each override once.
`tests/test_startup.py` checks that the config is the same.
"""

import os
from contextlib import nullcontext
from copy import deepcopy
from functools import cache

from fairseq.dataclass import utils
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

ORIGINALS = {"initialize": utils.initialize, "compose": utils.compose}
_CONFIGS = os.path.join(os.path.dirname(utils.__file__), "../config")
_parse = cache(OverridesParser.create().parse_override)


@cache
def _composed(name, choices):
    with ORIGINALS["initialize"](
        os.path.relpath(_CONFIGS, os.path.dirname(os.path.realpath(__file__)))
    ):
        return ORIGINALS["compose"](name, overrides=list(choices), strict=True)


def compose(name, overrides, strict):
    choices = tuple(one for one in overrides if "." not in one.partition("=")[0])
    config = deepcopy(_composed(name, choices))
    values = [_parse(one) for one in overrides if one not in choices]
    ConfigLoaderImpl._apply_overrides_to_config(values, config)
    OmegaConf.set_struct(config, strict)
    return config


def install():
    utils.initialize, utils.compose = lambda config_path: nullcontext(), compose
