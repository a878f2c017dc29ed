"""Residual designs. A new one is a file in this folder and a line in `RESIDUALS`."""

from typing import Any

from depthplug.nn.residuals.base import Residual, Site, Stream
from depthplug.nn.residuals.post import PostNorm
from depthplug.nn.residuals.pre import PreNorm

__all__ = ["RESIDUALS", "Residual", "Site", "Stream"]

RESIDUALS: dict[str, type[Residual[Any]]] = {
    "pre": PreNorm,
    "post": PostNorm,
}
