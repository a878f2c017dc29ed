"""Reading a file of `torch.save` without running any code that it names."""

import pickle
import re
from typing import IO, Any

import torch

# From October 2020 to March 2021, fairseq stored its config as OmegaConf's own objects. They name
# these types, which only describe the values.
_OF_A_CONFIG = re.compile(
    r"(omegaconf|typing)\.[\w.]+|fairseq\.[\w.]+Config|_?operator\.getitem"
    r"|(builtins\.)?(bool|dict|float|int|list|str|type)"
)


class _Inert:
    """Stands in for any class. It only keeps what it is given."""

    def __init__(self, *_: object) -> None:
        pass


def refused_class(error: BaseException) -> str | None:
    """The name of what PyTorch would not unpickle, if that is the error."""
    named = re.search(r"GLOBAL (\S+)", str(error))
    return named[1] if named and isinstance(error, pickle.UnpicklingError) else None


def load(file: str | IO[bytes], **options: Any) -> Any:
    """As `torch.load`, but a stored config comes as plain dicts and lists."""
    stand_ins: dict[str, type] = {}
    while True:
        allowed: list[Any] = [(one, _full_name(name)) for name, one in stand_ins.items()]
        try:
            with torch.serialization.safe_globals(allowed):
                state = torch.load(file, **options)
        except pickle.UnpicklingError as error:
            name = refused_class(error)
            if name is None or name in stand_ins or not _OF_A_CONFIG.fullmatch(name):
                raise
            stand_ins[name] = type("Inert", (_Inert,), {})
            if not isinstance(file, str):
                file.seek(0)
        else:
            return _plain(state) if stand_ins else state


def _full_name(name: str) -> str:
    return name if "." in name else f"builtins.{name}"


def _plain(value: Any) -> Any:
    """OmegaConf keeps a container's items as `_content`, and a leaf's value as `_val`."""
    if isinstance(value, _Inert):
        return _plain(vars(value).get("_content", vars(value).get("_val")))
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if type(value) is list else value
