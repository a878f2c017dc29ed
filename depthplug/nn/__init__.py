"""The Transformer, in plain PyTorch, with fairseq's parameter names.

States are `(batch, time, width)` everywhere. Attention masks are additive, in the dtype of the
states, and broadcast to `(batch, heads, queries, keys)`.

In cached decoding, `batch` counts sentences and the `time` axis holds the hypotheses of one
sentence. The layers do not notice: the cache's mask shows each hypothesis its own history.
"""
