"""The loss at the top of a model of any kind."""

from collections.abc import Mapping

from torch import Tensor

from depthplug.losses.cross_entropy import CrossEntropy, chunked_cross_entropy
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.masked_head import MaskedHead


def decoder_inputs(inputs: Mapping[str, Tensor]) -> Tensor:
    """Of fairseq's `net_input`, which for a language model has no other tokens."""
    return inputs.get("prev_output_tokens", inputs["src_tokens"])


def top_cross_entropy(
    encoder: Encoder | None,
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
    tokens = inputs["src_tokens"]
    source = None if encoder is None else encoder.encode_top(tokens, gates.get("encoder"))
    if isinstance(top, Decoder):
        real = target.ne(top.pad)
        states = top.decode_top(decoder_inputs(inputs), source, gates.get("decoder"))[real]
        classifier = top.classifier(top.depth if top.gates is None else top.config.layers)
    else:
        assert encoder is not None
        assert source is not None
        real = target.ne(encoder.pad)
        states, classifier = top(source.states[real]), encoder.embed_tokens.weight
    weight = states.new_ones(())
    return chunked_cross_entropy([states], classifier, target[real], weight, smoothing=smoothing)
