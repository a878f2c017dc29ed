"""Reading a file of `torch.save` without running any code that it names."""

import argparse
import pickle
import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import torch

from depthplug.base.errors import DepthplugError

PLAIN_DATA: list[Any] = [
    *(argparse.Namespace, defaultdict, np.ndarray, np.dtype),
    *(type(np.dtype(name)) for name in ("bool", "int32", "int64", "float32", "float64")),
    *(
        (maker, f"{package}.multiarray.{maker.__name__}")  # type: ignore[union-attr]
        for maker in (np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0])
        for package in ("numpy.core", "numpy._core")  # NumPy 1 and 2
    ),
]
"""The classes of fairseq's configs, and of the NumPy arrays of --eval-bleu."""
# Before 0.10, fairseq stored its meters. From October 2020 to March 2021, it stored its config as
# OmegaConf's own objects, which name some types that only describe the values.
_INERT = re.compile(
    r"(omegaconf|typing)\.[\w.]+|fairseq\.[\w.]+(Config|Meter)|_?operator\.getitem"
    r"|(builtins\.)?(bool|dict|float|int|list|str|type)"
)


class _Inert:
    """Stands in for any class. It only keeps what it is given."""

    def __init__(self, *_: object) -> None:
        pass


def _refused_class(error: BaseException) -> str | None:
    """The name of what PyTorch would not unpickle, if that is the error."""
    named = re.search(r"GLOBAL (\S+)", str(error))
    return named[1] if named and isinstance(error, pickle.UnpicklingError) else None


@contextmanager
def reading_checkpoint(path: object) -> Iterator[None]:
    """Turn the many ways in which reading a bad checkpoint fails into one line."""
    try:
        yield
    except (DepthplugError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DepthplugError(f"{path}: cannot read the checkpoint: {error.strerror}") from error
    except Exception as error:
        if named := _refused_class(error):
            reason = f"it holds a Python object ({named}) that is not safe to load"
        elif isinstance(error, KeyError | TypeError | AttributeError):
            reason = "it is not a fairseq checkpoint"
        else:
            reason = "it is cut off, damaged or not a fairseq checkpoint"
        raise DepthplugError(f"{path}: cannot read the checkpoint: {reason}") from error


def load(file: str | IO[bytes], **options: Any) -> Any:
    """As `torch.load`, but a stored config comes as plain dicts and lists."""
    stand_ins: dict[str, type] = {}
    while True:
        # Leaving the context forbids what it was given, even if the caller had allowed that.
        allowed = list({*PLAIN_DATA} - {*torch.serialization.get_safe_globals()})
        allowed += [(one, _full_name(name)) for name, one in stand_ins.items()]
        try:
            with torch.serialization.safe_globals(allowed):
                state = torch.load(file, **options)
        except pickle.UnpicklingError as error:
            name = _refused_class(error)
            if name is None or name in stand_ins or not _INERT.fullmatch(name):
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
    if type(value) in (dict, OrderedDict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if type(value) is list else value
