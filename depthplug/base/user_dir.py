"""Importing a user's own package. Only a flag or an argument names one, and never a stored file."""

import importlib.util
import os
import sys
from pathlib import Path

from depthplug.base.errors import DepthplugError

ADVICE = "one of your own needs --user-dir"


def import_user_dir(folder: str | os.PathLike[str]) -> None:
    """Under the folder's name, as fairseq does. A second call does nothing."""
    path = Path(folder).resolve()
    if not (first := path / "__init__.py").is_file():
        raise DepthplugError(f"--user-dir {folder}: must be a folder with an __init__.py")
    if (known := sys.modules.get(path.name)) is not None:
        if Path(getattr(known, "__file__", None) or "").resolve() != first.resolve():
            raise DepthplugError(f"--user-dir {folder}: another module has that name, so rename it")
        return
    spec = importlib.util.spec_from_file_location(path.name, first)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[path.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[path.name]
        raise
