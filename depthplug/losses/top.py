"""The loss at the top of a translation model or a masked language model."""

from collections.abc import Mapping

from torch import Tensor

from depthplug.losses.cross_entropy import CrossEntropy, chunked_cross_entropy
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.masked_head import MaskedHead


def top_cross_entropy(
    encoder: Encoder,
    top: Decoder | MaskedHead,
    inputs: Mapping[str, Tensor],
    target: Tensor,
    gates: Mapping[str, Tensor],
    smoothing: float = 0.0,
) -> CrossEntropy:
    """Summed over the tokens of the (batch, time) `target` that are no padding.

    Args:
        inputs: fairseq's `net_input`.
        gates: (batch, layers), for "encoder" or "decoder". A stack without any runs its route.
    """
    real = target.ne(encoder.pad)
    source = encoder.encode_top(inputs["src_tokens"], gates.get("encoder"))
    if isinstance(top, Decoder):
        states = top.decode_top(inputs["prev_output_tokens"], source, gates.get("decoder"))[real]
        classifier = top.classifier(top.config.layers)
    else:
        states, classifier = top(source.states[real]), encoder.embed_tokens.weight
    weight = states.new_ones(())
    return chunked_cross_entropy([states], classifier, target[real], weight, smoothing=smoothing)
