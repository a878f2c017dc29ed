"""fairseq turns its flags into a config through Hydra, which takes longer than most tests do.

Here Hydra composes once for each choice of task, model and so on, and parses each override once.
`tests/test_startup.py` checks that the config is the same.
"""

from copy import deepcopy
from functools import cache

from fairseq.dataclass import utils
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

original = utils.compose
_parse = cache(OverridesParser.create().parse_override)


@cache
def _composed(name, choices):
    return original(name, overrides=list(choices), strict=True)


def compose(name, overrides, strict):
    choices = tuple(one for one in overrides if "." not in one.partition("=")[0])
    config = deepcopy(_composed(name, choices))
    values = [_parse(one) for one in overrides if one not in choices]
    ConfigLoaderImpl._apply_overrides_to_config(values, config)
    OmegaConf.set_struct(config, strict)
    return config


def install():
    utils.compose = compose
