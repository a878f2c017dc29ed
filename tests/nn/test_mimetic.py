"""`--mimetic-init`."""

import torch

from depthplug.nn.mimetic import start_mimetically
from tests.helpers import OURS, fairseq_train, own_model, read_checkpoint


def test_attention_starts_near_the_diagonal_and_no_token_predicts_itself():
    def measured(start):
        torch.manual_seed(0)
        sizes = {"encoder_embed_dim": 128, "decoder_embed_dim": 128, "share_all_embeddings": True}
        model = own_model(False, **sizes, residual="pre", encoder_layers=1, decoder_layers=1)
        start(decoder := model.decoder)
        # They share no token, as one that the source has is rightly copied.
        sources, targets = torch.randint(4, 22, (32, 12)), torch.randint(22, 40, (32, 12))
        attention, seen = decoder.layers[0].encoder_attn, []
        attention.register_forward_hook(lambda _, inputs, __: seen.extend(inputs[:2]))
        logits = decoder.logits(targets, model.encoder(sources))
        scores = (attention.q_proj(seen[0]) @ attention.k_proj(seen[1].source.states).mT).mean(
            dim=0
        )
        return scores.diag().mean() - scores[0, -1], logits.argmax(2).eq(targets).float().mean()

    (flat, repeats), (near, few) = measured(lambda _: None), measured(start_mimetically)
    assert near > 5 > abs(flat)
    assert few < 0.1 < repeats


def test_a_trained_model_keeps_its_weights(data, checkpoint, tmp_path):
    flags = "--mimetic-init --lr 1e-30 --disable-validation --finetune-from-model"
    tuned = fairseq_train(data, tmp_path, OURS, flags, checkpoint)
    torch.testing.assert_close(*(read_checkpoint(one)["model"] for one in (tuned, checkpoint)))
