"""DeepNorm: h ← LN(α h + F(h)), with weights scaled by β."""

from torch import Tensor

from depthplug.nn.config import StackConfig
from depthplug.nn.residuals.base import Site, VectorResidual


def constants(config: StackConfig) -> tuple[float, float]:
    """α and β, of a decoder with an encoder, of that encoder, or of a stack alone."""
    layers = config.layers
    if config.sublayers == 3:
        return (3 * layers) ** 0.25, (12 * layers) ** -0.25
    if config.decoder_layers:
        root = (layers**4 * config.decoder_layers) ** (1 / 16)
        return 0.81 * root, 0.87 / root
    return (2 * layers) ** 0.25, (8 * layers) ** -0.25


class DeepNorm(VectorResidual):
    has_final_norm = False

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        self.alpha, beta = constants(config)
        self.inner_gain = self.output_gain = beta

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return stream

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        return site.norm(stream * self.alpha + site.update(output))
