"""fairseq-train with the plugin."""

import json
import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sacrebleu import corpus_chrf

import depthplug
from depthplug import DepthplugError
from depthplug.kernels.training import products
from depthplug.tasks import base
from tests.helpers import (
    BIN,
    OURS,
    PLUGIN,
    ROOT,
    STOCK,
    TRAINING,
    arguments,
    environment,
    fairseq_generate,
    fairseq_train,
    free_port,
    logged,
    read_checkpoint,
    run,
    run_ranks,
)

SGD = "--optimizer sgd --lr 0.1 --disable-validation"


def weights(path):
    return read_checkpoint(path)["model"]


def test_the_model_learns_at_every_depth(translator, sources, corpus):
    references = (corpus / "test.en").read_text("utf-8").splitlines()
    for n, m in (3, 3), (1, 3), (3, 1), (1, 1):
        lines = translator.translate(sources, encoder_depth=n, decoder_depth=m)
        by_chance = corpus_chrf(lines[1:] + lines[:1], [references]).score
        assert corpus_chrf(lines, [references]).score > by_chance + 15


def test_a_resumed_run_equals_an_unbroken_one(data, tmp_path):
    flags = f"{OURS} --nxm-mode sampled --dropout 0.1 --update-freq 2 --disable-validation"
    whole = fairseq_train(data, tmp_path / "whole", flags, "--max-update 4")
    fairseq_train(data, tmp_path / "parts", flags, "--max-update 2")
    parts = fairseq_train(data, tmp_path / "parts", flags, "--max-update 4")
    torch.testing.assert_close(weights(parts), weights(whole), atol=0, rtol=0)


@pytest.mark.usefixtures("warm")
def test_two_ranks_equal_update_freq_2_and_resume(data, tmp_path):
    flags = f"{TRAINING} {OURS} {SGD} --momentum 0.9 --distributed-backend gloo"
    paths = "--user-dir", ROOT / "depthplug", "--save-dir", tmp_path / "two"
    command = BIN / "fairseq-train", data, flags, *paths, "--ddp-backend legacy_ddp"
    by_flags = (
        "--max-update 1 --distributed-world-size 2 --distributed-no-spawn "
        f"--distributed-init-method tcp://127.0.0.1:{free_port()} --distributed-rank"
    )
    run_ranks(lambda rank: arguments(*command, by_flags, str(rank)), tmp_path / "log")
    as_torchrun = f"env MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()} WORLD_SIZE=2"
    resume = *command, "--max-update 3 --distributed-world-size 2"
    run_ranks(lambda rank: arguments(as_torchrun, f"RANK={rank}", *resume), tmp_path / "log")
    assert "Loaded checkpoint" in (tmp_path / "log").read_text()
    one = fairseq_train(
        data, tmp_path / "one", OURS, SGD, "--momentum 0.9 --update-freq 2 --max-update 3"
    )
    torch.testing.assert_close(weights(tmp_path / "two/checkpoint_last.pt"), weights(one))


HAS_INTEGERS = products.has_fast_integers(torch.device("cpu"))


@pytest.mark.parametrize(
    ("flags", "hardware", "dtype"),
    [
        ("", True, torch.float32),
        ("--autocast auto", False, torch.int16 if HAS_INTEGERS else torch.float32),
        ("--autocast auto", True, torch.bfloat16),
        ("--autocast bf16 --nxm-mode sampled", False, torch.bfloat16),
        ("--fp16 --fp16-init-scale 4 --autocast auto", True, torch.float16),
        ("--fp16 --fp16-init-scale 4 --nxm-mode sampled --nxm-passes 2", False, torch.float16),
    ],
)
def test_number_formats(data, tmp_path, monkeypatch, caplog, flags, hardware, dtype):
    monkeypatch.setattr(base, "has_fast_bf16", lambda _: hardware)
    seen, by_c, by_pytorch = set(), products.product, torch.nn.functional.linear

    def product(left, right, dtype, **options):
        seen.add(dtype)
        return by_c(left, right, dtype, **options)

    def linear(*tensors):
        seen.add((output := by_pytorch(*tensors)).dtype)
        return output

    monkeypatch.setattr(products, "product", product)
    monkeypatch.setattr(torch.nn.functional, "linear", linear)
    with caplog.at_level(logging.INFO):
        fairseq_train(data, tmp_path, OURS, flags, "--max-update 4 --log-interval 1")
    losses = [float(row["loss"]) for row in logged(caplog, "train_inner")]
    assert seen == {dtype}
    assert losses[-1] < losses[0] - 0.3
    assert "valid_loss_2+3" in logged(caplog, "valid")[0]


def test_eval_bleu_sees_the_current_weights_and_saves_plain_data(
    data, checkpoint, tmp_path, caplog
):
    flags = "--eval-bleu --eval-bleu-remove-bpe sentencepiece --best-checkpoint-metric bleu"
    search = Path('{"beam": 2, "max_len_b": 30}')
    with caplog.at_level(logging.INFO):
        for updates in 1, 2:
            last = fairseq_train(
                data,
                tmp_path,
                f"{PLUGIN} {flags} --lr 1e-5 --max-update {updates} --finetune-from-model",
                checkpoint,
                "--eval-bleu-args",
                search,
            )
    # The generator is built before any trained weight is loaded.
    assert all(float(row["valid_bleu"]) > 10 for row in logged(caplog, "valid"))
    assert len(logged(caplog, "valid")) == 2
    run(Path(sys.executable), "-c", Path("import sys, torch; torch.load(sys.argv[1])"), last)


def test_a_stock_checkpoint_with_numpy_arrays_loads(data, stock_checkpoint, tmp_path, sources):
    state = read_checkpoint(stock_checkpoint)
    state["extra_state"]["counts"] = [np.arange(4), np.float64(1.5), np.zeros(2)]
    torch.save(state, tmp_path / "bleu.pt")
    found, expected = (
        depthplug.load(path, data=data).translate(sources[:2])
        for path in (tmp_path / "bleu.pt", stock_checkpoint)
    )
    assert found == expected


@pytest.mark.parametrize("start", ["checkpoint", "stock_checkpoint"])
def test_finetuning_takes_sizes_and_weights_from_the_checkpoint(data, tmp_path, request, start):
    start = request.getfixturevalue(start)
    flags = f"{PLUGIN} --arch depth_transformer_big {SGD} --lr 1e-8 --max-update 1 --dropout 0.2"
    tuned = fairseq_train(data, tmp_path, flags, "--finetune-from-model", start)
    config = read_checkpoint(tuned)["cfg"]["model"]
    assert (config["encoder_attention_heads"], config["dropout"]) == (2, 0.2)
    before, after = weights(start), weights(tuned)
    torch.testing.assert_close(after, {name: before[name] for name in after})


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--encoder-attention-heads 4", "--encoder-attention-heads 4 does not fit .* has 2"),
        ("--residual post", "--residual post does not fit .* has pre"),
    ],
)
def test_finetuning_refuses_a_flag_that_differs(data, stock_checkpoint, tmp_path, flag, message):
    with pytest.raises(DepthplugError, match=message):
        fairseq_train(data, tmp_path, PLUGIN, flag, "--finetune-from-model", stock_checkpoint)


def test_other_dictionaries_are_refused(data, checkpoint, stock_checkpoint, tmp_path):
    other = shutil.copytree(data, tmp_path / "other")
    first, second, *rest = (data / "dict.de.txt").read_bytes().splitlines(keepends=True)
    for lines, start, message in (
        ([second, first, *rest], checkpoint, "dictionary of .* is not the one in"),
        ([first, second, *rest, b"extra 1\n"], stock_checkpoint, "has 657 types, .* with 656"),
    ):
        for lang in "de", "en":
            (other / f"dict.{lang}.txt").write_bytes(b"".join(lines))
        with pytest.raises(DepthplugError, match=message):
            fairseq_train(other, tmp_path / "run", PLUGIN, "--finetune-from-model", start)
        with pytest.raises(DepthplugError, match=message):
            fairseq_generate(other, start, "--task depth_translation")
        with pytest.raises(DepthplugError, match=message):
            depthplug.load(start, data=other)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--offload-activations", "--offload-activations is not supported"),
        ("--decoder-layers-to-keep 0,1", "use --decoder-depth"),
        ("--autocast bf16 --fp16", "--autocast bf16 cannot be combined with --fp16"),
        ("--bf16", "--bf16 switches fairseq to TPU mode"),
        ("--decoder-depth 4", "--decoder-depth 4 is out of range: this model allows 1 to 3"),
        ("--finetune-from-model nowhere.pt", "nowhere.pt: cannot read the checkpoint"),
    ],
)
def test_bad_flags(data, tmp_path, flags, message):
    with pytest.raises(DepthplugError, match=message):
        fairseq_train(data, tmp_path, OURS, flags)


@pytest.mark.parametrize(
    "flags",
    [
        f"{OURS} --criterion label_smoothed_cross_entropy",
        f"{STOCK} --task depth_translation --criterion nxm_loss",
        f"{OURS} --task translation",
    ],
)
def test_the_parts_mix_with_stock_fairseqs(data, tmp_path, flags):
    trained = fairseq_train(data, tmp_path, flags, "--disable-validation")
    stock_search = fairseq_generate(data, trained, "--task translation --beam 2 --max-len-b 3")
    ours = fairseq_generate(data, trained, "--task depth_translation --beam 2 --max-len-b 3")
    assert [row[:2] for row in ours] == [row[:2] for row in stock_search]
    assert len(ours) == 24


def test_a_kill_during_saving_leaves_the_old_checkpoint(data, tmp_path, monkeypatch):
    last = fairseq_train(data, tmp_path, OURS)
    before = last.read_bytes()

    def dies_half_way(source, destination):
        Path(destination).write_bytes(Path(source).read_bytes()[:100])
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfile", dies_half_way)
    with pytest.raises(KeyboardInterrupt):
        fairseq_train(data, tmp_path, OURS, "--max-update 3 --save-interval-updates 3")
    assert last.read_bytes() == before


def test_averaged_checkpoints_decode(checkpoint, translator, sources, tmp_path):
    """As fairseq's averaging script does it: the first file, with the mean of each tensor."""
    state = read_checkpoint(checkpoint)
    state["model"] = {name: (one + one).div_(2) for name, one in state["model"].items()}
    torch.save(state, tmp_path / "mean.pt")
    assert depthplug.load(tmp_path / "mean.pt").translate(sources) == translator.translate(sources)


def test_a_bare_user_dir_by_relative_path_with_spawned_workers(data, tmp_path):
    """A copy of the folder alone, beside any installed package, and with no tool library."""
    shutil.copytree(ROOT / "depthplug", tmp_path / "depthplug")
    (tmp_path / "spawn.py").write_text(
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['matplotlib', 'sacremoses']))\n"
        "import torch\n"
        "from fairseq import options\n"
        "from fairseq.dataclass.utils import convert_namespace_to_omegaconf\n"
        "from fairseq_cli.train import main\n"
        "def worker(_, cfg):\n"
        "    main(cfg)\n"
        "    print('plugin:', sys.modules['depthplug'].__file__)\n"
        "if __name__ == '__main__':\n"
        "    args = options.parse_args_and_arch(options.get_training_parser())\n"
        "    torch.multiprocessing.spawn(worker, (convert_namespace_to_omegaconf(args),))\n"
    )
    (tmp_path / "bin").mkdir()
    script = (tmp_path / "spawn.py").rename(tmp_path / "bin/spawn.py")
    flags = f"{TRAINING} {OURS} --user-dir depthplug/"
    done = run(
        Path(sys.executable), script, data, flags, cwd=tmp_path, env=environment(PYTHONPATH="")
    )
    assert f"plugin: {tmp_path}/depthplug/__init__.py" in done.stdout
    assert (tmp_path / "checkpoints/checkpoint_last.pt").is_file()


def test_hydra_applies_presets(data, tmp_path):
    config = {
        "common": {"user_dir": str(ROOT / "depthplug"), "cpu": True},
        "task": {"_name": "depth_translation", "data": str(data)},
        "model": {"_name": "depth_transformer_tiny", "encoder_layers": 1, "decoder_layers": 2},
        "criterion": {"_name": "nxm_loss", "nxm_mode": "sampled"},
        "optimizer": {"_name": "adam"},
        "lr_scheduler": {"_name": "fixed"},
        "optimization": {"max_update": 1, "lr": [1e-4]},
        "dataset": {"max_tokens": 200, "num_workers": 0},
        "checkpoint": {"save_dir": str(tmp_path / "run")},
        "distributed_training": {"distributed_world_size": 1},
    }
    (tmp_path / "tiny.yaml").write_text("# @package _global_\n" + json.dumps(config))
    run(BIN / "fairseq-hydra-train", "--config-dir", tmp_path, "--config-name tiny", cwd=tmp_path)
    model = depthplug.load(tmp_path / "run/checkpoint_last.pt").model
    assert (model.encoder.config.width, model.encoder.config.residual) == (128, "pre")
    assert len(model.decoder.layers) == 2


def test_a_design_is_resumed_averaged_and_decoded_but_not_exported(
    data, sources, cli, cli_error, tmp_path
):
    flags = OURS, SGD, "--dropout 0.1 --nxm-mode sampled --disable-validation"
    design = "--residual block-attnres --residual-block 2"
    whole = fairseq_train(data, tmp_path / "whole", *flags, design, "--max-update 4")
    fairseq_train(data, tmp_path / "parts", *flags, design)
    parts = fairseq_train(data, tmp_path / "parts", *flags, "--max-update 4")
    torch.testing.assert_close(weights(parts), weights(whole))
    assert weights(whole)["decoder.residual.parts.8.query"].any()

    cli("average", whole, parts, "--out", mean := tmp_path / "mean.pt")
    found, expected = (depthplug.load(one, device="cpu") for one in (mean, whole))
    assert found.model.decoder.residual.block == 2
    assert found.translate(sources[:3], max_len_b=5) == expected.translate(sources[:3], max_len_b=5)
    for kind in "fairseq", "ctranslate2":
        error = cli_error("export", whole, "--format", kind, "--out", tmp_path / "export")
        assert "CTranslate2 cannot be combined with --residual block-attnres" in error
    assert not (tmp_path / "export").exists()
    with pytest.raises(DepthplugError, match=r"--residual hc does not fit .* has block-attnres"):
        fairseq_train(data, tmp_path / "parts", OURS, "--residual hc")
