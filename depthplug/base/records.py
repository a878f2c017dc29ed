"""Reading the JSON files in which commands describe their own results."""

import json
from pathlib import Path
from typing import Any

from depthplug.base.errors import DepthplugError, check_format_version


def read_record(path: Path, newest: int) -> dict[str, Any]:
    """Refuse one that is damaged, or whose format is later than `newest`."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise DepthplugError(f"{path} is damaged ({error})") from error
    check_format_version(path, version, newest)
    return record
