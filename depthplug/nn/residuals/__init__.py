"""Residual designs, in the forms of DepthBench (Wang et al. 2026, arXiv 2609.32534).

A new one is a file in this folder and a line in `RESIDUALS`.
"""

from typing import Any

from depthplug.nn.residuals.attnres import AttentionResiduals
from depthplug.nn.residuals.base import Residual, Site, Stream
from depthplug.nn.residuals.block_attnres import BlockAttentionResiduals
from depthplug.nn.residuals.deepnorm import DeepNorm
from depthplug.nn.residuals.hc import HyperConnections
from depthplug.nn.residuals.keel import Keel
from depthplug.nn.residuals.lns import LayerNormScaling
from depthplug.nn.residuals.mhc import ManifoldHyperConnections
from depthplug.nn.residuals.moda import MixtureOfDepths
from depthplug.nn.residuals.post import PostNorm
from depthplug.nn.residuals.pre import PreNorm
from depthplug.nn.residuals.sandwich import SandwichNorm

__all__ = ["RESIDUALS", "Residual", "Site", "Stream"]

RESIDUALS: dict[str, type[Residual[Any]]] = {
    "pre": PreNorm,
    "post": PostNorm,
    "sandwich": SandwichNorm,
    "lns": LayerNormScaling,
    "deepnorm": DeepNorm,
    "keel": Keel,
    "hc": HyperConnections,
    "mhc": ManifoldHyperConnections,
    "attnres": AttentionResiduals,
    "block-attnres": BlockAttentionResiduals,
    "moda": MixtureOfDepths,
}
