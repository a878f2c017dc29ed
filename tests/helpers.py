"""Small models, batches and ways to run fairseq's commands."""

import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils, options
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.data import Dictionary, indexed_dataset
from fairseq.data.data_utils import collate_tokens
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.models.transformer import TransformerModel
from fairseq_cli import generate, interactive, train

from depthplug.corpus.downloads.generated import write_generated_corpus
from depthplug.criterions.latent_depth import LatentDepthConfig, LatentDepthCriterion
from depthplug.losses.nxm import Batch
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.search.shortlist import Shortlist

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests/cases"
_PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
BIN = Path(shutil.which("fairseq-train", path=_PATH)).parent
GPU = os.environ.get("DEPTHPLUG_TEST_DEVICE", "cuda")
PAD, EOS, UNK = 1, 2, 3

SMALL = (
    "--encoder-layers 3 --decoder-layers 3 --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2"
)
STOCK = (
    f"--task translation --arch transformer {SMALL} --share-all-embeddings "
    "--encoder-normalize-before --decoder-normalize-before --criterion label_smoothed_cross_entropy"
)
PLUGIN = "--task depth_translation --arch depth_transformer_tiny --criterion nxm_loss"
EXITS = "--task depth_translation --arch depth_transformer_tiny --criterion exit_oracle_loss"
OURS = f"{PLUGIN} {SMALL}"
MULTILINGUAL = f"{OURS} --task depth_multilingual_translation"
LATENT = "--criterion latent_depth_loss --latent-layers decoder --gate-decoder-target 2"
LLAMA = {
    **dict.fromkeys(("rms_norm", "gated_ffn", "no_bias", "qk_norm"), True),
    **{"rotary_base": 100.0, "key_heads": 2, "attention_head_dim": 16},
    **{"encoder_attention_heads": 4, "decoder_attention_heads": 6},
}
LRT = {"recurrence": "lrt"}
RECURRENT = {
    "lrt": LRT,
    "thoughts": {**LRT, "thought_tokens": 2},
    "sampled": {**LRT, "thought_tokens": 2, "sample_thought_tokens": True},
    "no cross-token": {**LRT, "thought_tokens": 1, "no_cross_token_recurrence": True},
    "no feedback": {**LRT, "thought_tokens": 1, "no_kv_feedback": True},
    "shared": {**LRT, "thought_tokens": 1, "shared_layers": "both"},
    "ponder": {"recurrence": "ponder", "thought_tokens": 1},
    "loops": {"loops": 2},
}
GPU_TRAINING = (
    "--optimizer adam --lr 8e-3 --dropout 0 --label-smoothing 0.1 --max-tokens 400 "
    "--num-workers 0 --log-format json --no-epoch-checkpoints --max-update 2 "
    "--distributed-world-size 1"
)
TRAINING = f"--cpu {GPU_TRAINING}"
DEVICES = "cpu", pytest.param(GPU, marks=pytest.mark.gpu)


def dictionary(types):
    result = Dictionary()
    for index in range(types - len(result)):
        result.add_symbol(f"w{index}")
    return result


def stub_task(types=40):
    words = dictionary(types)
    return Namespace(source_dictionary=words, target_dictionary=words, max_positions=lambda: None)


def stock_config(**changes):
    config = {
        "arch": "transformer",
        "encoder_layers": 3,
        "decoder_layers": 3,
        "encoder_embed_dim": 16,
        "encoder_ffn_embed_dim": 24,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
        "encoder_normalize_before": True,
        "decoder_normalize_before": True,
        "dropout": 0.0,
    }
    return Namespace(**{**config, **changes})


def model_pair(types=40, seed=0, **changes):
    """A stock model and ours, with the same random weights, biases and norms."""
    torch.manual_seed(seed)
    task = stub_task(types)
    stock = TransformerModel.build_model(stock_config(**changes), task).eval()
    with torch.no_grad():
        for parameter in stock.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
        stock.decoder.output_projection.weight[EOS] *= 2  # so that outputs end at many lengths
    ours = DepthTransformerModel.build_model(stock_config(**changes), task).eval()
    ours.load_state_dict(stock.state_dict())
    return stock, ours


def small_model(**changes):
    return model_pair(**changes)[1]


def family_model():
    """With all the options that published models need."""
    flags = dict.fromkeys(("rms_norm", "gated_ffn", "classifier_bias", "start_from_bos"), True)
    sizes = {"attention_head_dim": 16, "relative_buckets": 8, "relative_distance": 10}
    return own_model(**flags, **sizes)


def exit_model(halting=None, untied=False, **changes):
    """`small_model`, with a halting classifier that takes all exits, or with untied ones."""
    plain = small_model(**{**changes, "shared_layers": None})
    config = stock_config(arch="depth_transformer", halting=halting, exit_untied=untied, **changes)
    model = DepthTransformerModel.build_model(config, stub_task()).eval()
    model.load_state_dict({**model.state_dict(), **plain.state_dict()})
    if halting:
        head, batch = model.decoder.halting.linear, random_batch(8)
        with torch.no_grad():  # Centred on typical inputs, as random weights favour one exit.
            source = model.encoder(batch.src_tokens)
            (states,) = model.decoder.decode(batch.prev_output_tokens, source, [1])
            inputs = source.mean() if halting == "sequence" else states[batch.target.ne(PAD)]
            head.reset_parameters()
            head.bias.copy_(-head.weight @ inputs.mean(dim=0))
    return model


def block_model(own=2, depths="1,3", **changes):
    """With 4 decoder layers, and exit blocks whose weights are unlike theirs."""
    blocks = {"exit_blocks": depths, "exit_block_layers": own, "decoder_layers": 4}
    return own_model(**blocks, **changes)


def design_model(residual, routed=True, **changes):
    """Of any residual design."""
    return own_model(routed, residual=residual, **changes)


def own_model(routed=True, **changes):
    """With options that stock lacks. If `routed`, all its weights have moved from their start."""
    torch.manual_seed(0)
    config = stock_config(arch="depth_transformer", **changes)
    model = DepthTransformerModel.build_model(config, stub_task()).eval()
    with torch.no_grad():
        for parameter in model.parameters() if routed else ():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def gated_model(logits=((0.0,) * 3,), latent_layers="both", **changes):
    """`small_model`, with these logits in its gated stacks. A second row makes it multilingual."""
    logits, task = torch.as_tensor(logits), stub_task(38)
    task.pairs = ("en-de", "en-fr") if len(logits) > 1 else ()
    for token in "__de__", "__fr__":
        task.target_dictionary.add_symbol(token)
    config = stock_config(arch="depth_transformer", latent_layers=latent_layers, **changes)
    model = DepthTransformerModel.build_model(config, task).eval()
    gates = {name: logits for name in model.state_dict() if ".gates." in name}
    model.load_state_dict({**small_model(**changes).state_dict(), **gates})
    return model


def latent_criterion(**flags):
    return LatentDepthCriterion(LatentDepthConfig(sentence_avg=False, **flags), stub_task())


def stock_cell(model, n, m, **changes):
    """A stock model made of the first n and m layers, the embeddings and the final norms."""
    task = stub_task(len(model.decoder.dictionary))
    config = stock_config(encoder_layers=n, decoder_layers=m, **changes)
    stock = TransformerModel.build_model(config, task).eval()
    weights = model.state_dict()
    stock.load_state_dict({name: weights[name] for name in stock.state_dict() if name in weights})
    return stock


def random_batch(sentences=5, types=40, seed=0, extra_padding=0, left_pad_target=False):
    generator = torch.Generator().manual_seed(seed)

    def side():
        lengths = torch.randint(2, 8, (sentences,), generator=generator).tolist()
        rows = [torch.randint(4, types, (n,), generator=generator) for n in lengths]
        return [torch.cat([row, torch.tensor([EOS])]) for row in rows]

    def pad(rows, **flags):
        width = max(map(len, rows)) + extra_padding
        return collate_tokens(rows, PAD, EOS, pad_to_length=width, **flags)

    sources, targets = side(), side()
    return Batch(
        pad(sources, left_pad=True),
        pad(targets, left_pad=left_pad_target, move_eos_to_beginning=True),
        pad(targets, left_pad=left_pad_target),
    )


def random_shortlist(types=40, seed=0):
    generator = torch.Generator().manual_seed(seed)
    frequent = torch.rand(types, generator=generator) < 0.2
    candidates = torch.randint(4, types, (types, 2), generator=generator)
    candidates[PAD] = 0
    return Shortlist(frequent, candidates)


def as_sample(batch):
    return {
        "net_input": {
            "src_tokens": batch.src_tokens,
            "src_lengths": batch.src_tokens.ne(PAD).sum(dim=1),
            "prev_output_tokens": batch.prev_output_tokens,
        },
        "target": batch.target,
        "ntokens": int(batch.target.ne(PAD).sum()),
    }


def logits(model, batch):
    """Those of the target's real tokens."""
    return model(**as_sample(batch)["net_input"])[0][batch.target.ne(PAD)]


def gradients(model, loss):
    parameters = dict(model.named_parameters())
    found = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
    return dict(zip(parameters, found, strict=True))


def fixed_depth_loss(model, batch, n, m):
    scores = logits(model.at_depth(n, m), batch).log_softmax(dim=1)
    return label_smoothed_nll_loss(scores, batch.target[batch.target.ne(PAD)], 0.1)[0]


def assert_same_loss(model, ours, expected):
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(gradients(model, ours), gradients(model, expected))


def record_rows(layers):
    """For each layer, a list that gets the batch size of every call."""
    calls = [[] for _ in layers]
    for layer, seen in zip(layers, calls, strict=True):
        layer.register_forward_pre_hook(lambda _, args, seen=seen: seen.append(len(args[0])))
    return calls


def assert_same_hypotheses(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        assert [one["tokens"].tolist() for one in found] == [
            one["tokens"].tolist() for one in expected
        ]
        for one, other in zip(found, expected, strict=True):
            for key in "score", "positional_scores":
                torch.testing.assert_close(one[key], other[key], atol=2e-4, rtol=1e-4)


def write_short_corpus(folder, train, others):
    """The first lines of the generated corpus."""
    write_generated_corpus(folder)
    for path in folder.iterdir():
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join(lines[: train if path.stem == "train" else others]))


def arguments(*parts):
    """Strings are split at spaces, and paths are kept whole."""
    return [word for part in parts for word in (part.split() if type(part) is str else [str(part)])]


def train_in_process(argv):
    parsed = options.parse_args_and_arch(options.get_training_parser(), argv)
    vars(checkpoint_utils.save_checkpoint).pop("best", None)
    vars(train.should_stop_early).pop("best", None)
    train.main(convert_namespace_to_omegaconf(parsed))


def fairseq_train(data, save_dir, *flags, device="cpu"):
    """Train in this process, and return the last checkpoint's path."""
    training = TRAINING if device == "cpu" else GPU_TRAINING
    train_in_process(arguments(data, training, "--save-dir", save_dir, *flags))
    return save_dir / "checkpoint_last.pt"


def fairseq_generate(data, checkpoint, *flags, device="cpu"):
    """Decode in this process, and return the printed `(id, text, score)` in order."""
    return printed_hypotheses(generate_output(data, checkpoint, *flags, device=device))


def generate_output(data, checkpoint, *flags, device="cpu"):
    parser = options.get_generation_parser()
    return _decode(generate, parser, data, checkpoint, *flags, *["--cpu"] * (device == "cpu"))


def fairseq_interactive(data, checkpoint, source, *flags):
    """As `fairseq_generate`, for the file `source` and the detokenised lines."""
    parser = options.get_interactive_generation_parser()
    output = _decode(interactive, parser, data, checkpoint, "--cpu --input", source, *flags)
    return printed_hypotheses(output, "D-")


def _decode(command, parser, data, checkpoint, *flags):
    argv = arguments(data, "--num-workers 0 --max-len-b 40 --path", Path(checkpoint), *flags)
    parsed = options.parse_args_and_arch(parser, argv)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        command.main(parsed)
    return output.getvalue()


def lines_of(path):
    return path.read_bytes().decode().split("\n")[:-1]


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def binarised(folder, split, lang, pair="de-en"):
    """The symbols of each sentence, without its end."""
    words = Dictionary.load(str(folder / f"dict.{lang}.txt"))
    dataset = indexed_dataset.make_dataset(str(folder / f"{split}.{pair}.{lang}"), "mmap")
    return [[words[one] for one in dataset[place][:-1]] for place in range(len(dataset))]


def printed_hypotheses(output, prefix="H-"):
    rows = [line.split("\t") for line in output.split("\n") if line.startswith(prefix)]
    return sorted(((int(i[2:]), text, float(s)) for i, s, text in rows), key=lambda row: row[0])


def read_checkpoint(path):
    return torch.load(path, weights_only=True)


def logged(caplog, name):
    return [json.loads(one.getMessage()) for one in caplog.records if one.name == name]


def environment(**changes):
    paths = ":".join(filter(None, [f"{ROOT}:{ROOT / 'tests/startup'}", os.getenv("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1", **changes}


def run(*parts, stdin=b"", check=True, cwd=None, env=None):
    """Run a command. Its output is decoded without any change to line ends."""
    done = subprocess.run(
        arguments(*parts),
        input=stdin,
        capture_output=True,
        cwd=cwd,
        env=env or environment(),
        timeout=600,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def run_ranks(command_for_rank, log):
    """Run two processes at once, and require that both succeed."""
    with log.open("w") as file:
        ranks = [
            subprocess.Popen(command_for_rank(rank), env=environment(), stdout=file, stderr=file)
            for rank in range(2)
        ]
    try:
        for rank in reversed(ranks):
            assert rank.wait(timeout=180) == 0, log.read_text()[-4000:]
    finally:
        for rank in ranks:
            rank.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
