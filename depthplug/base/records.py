"""Reading the JSON files that have a format version."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from depthplug.base.errors import DepthplugError, check_format_version

_MOST_BYTES = 2**30


@contextmanager
def stored_record(
    path: str | os.PathLike[str], newest: int, flag: str = "", kind: str = ""
) -> Iterator[dict[str, Any]]:
    """Its contents. Whatever goes wrong while they are taken apart gets a line that names it."""
    name = f"{flag} {path}".lstrip()
    try:
        with open(path, "rb") as file:
            record = json.loads(file.read(_MOST_BYTES))
        check_format_version("it", int(record["format_version"]), newest)
        yield record
    except (OSError, DepthplugError) as error:
        raise DepthplugError(f"{name}: {getattr(error, 'strerror', error)}") from error
    except json.JSONDecodeError as error:
        raise DepthplugError(f"{name} is damaged, as it is not valid JSON: {error}") from error
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        reason = f"is not {kind}, or is damaged" if kind else f"is damaged ({error})"
        raise DepthplugError(f"{name} {reason}") from error


def read_record(path: str | os.PathLike[str], newest: int) -> dict[str, Any]:
    with stored_record(path, newest) as record:
        return record
