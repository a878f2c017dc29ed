"""Finding a published model, choosing its languages and settings, and refusing by the cause."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import depthplug
from depthplug import DepthplugError
from depthplug.formats.opening import is_hub_name
from tests.helpers import BIN, environment, fairseq_train, run

LINES = ["Der Hund sieht die Katze.", "Die Frau findet den Mann."]
SHORT = {"max_len_b": 8, "warn": False}


@pytest.fixture
def copy_of(published, tmp_path):
    def call(name, file="config.json", **changes):
        folder = shutil.copytree(published(name), tmp_path / name, dirs_exist_ok=True)
        (folder / file).write_text(
            json.dumps({**json.loads((folder / file).read_text()), **changes})
        )
        return folder

    return call


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("nllb", ("de", "zh"), ("deu_Latn", "zho_Hans")),
        ("nllb", ("German", "zh-TW"), ("deu_Latn", "zho_Hant")),
        ("nllb", ("ar", "fa"), ("arb_Arab", "pes_Arab")),
        ("nllb", ("no", "sw"), ("nob_Latn", "swh_Latn")),
        ("mbart50", ("eng", "pt-BR"), ("en_XX", "pt_XX")),
        ("m2m", ("deu_Latn", "iw"), ("de", "he")),
        ("t5", (None, "fra"), ("de", "fr")),
        ("marian", ("de_DE", "eng"), ("de", "en")),
    ],
)
def test_languages_in_their_usual_spellings(published, name, given, expected):
    chosen = depthplug.load(published(name)).for_pair(*given).vocabulary
    assert (chosen.source_lang, chosen.target_lang) == expected


def test_an_unknown_language_gets_the_nearest(published, cli_error):
    error = cli_error("translate -s en -t germn", published("nllb"))
    assert "-t germn is none of the 202 languages" in error
    assert "the nearest are deu_Latn" in error
    assert "translates only de-en, de-fr" in cli_error("translate -t ro", published("t5"))
    assert "choose one with -s and -t" in cli_error("translate", published("t5"))


def test_its_own_settings_are_the_defaults(copy_of, published, caplog):
    own = {"num_beams": 2, "length_penalty": 2.0, "min_length": 6, "max_length": 31}
    own |= {"no_repeat_ngram_size": 3, "repetition_penalty": 1.2}
    translator = depthplug.load(copy_of("bart", "generation_config.json", **own))
    found = translator.options()
    assert (found.beam, found.lenpen, found.no_repeat_ngram_size) == (2, 2.0, 3)
    assert (found.min_len, found.max_len_b, found.split_sentences) == (5, 29, False)
    assert "repetition_penalty = 1.2 is not applied" in caplog.text
    assert translator.options(beam=7, unnormalized=True).beam == 7
    found = depthplug.load(published("t5"), target_lang="en").options()
    assert (found.beam, found.max_len_b, found.split_sentences) == (3, None, True)


@pytest.mark.parametrize("name", ["mt5", "marian", "fsmt"])
def test_an_unknown_token_may_be_chosen_but_is_never_printed(published, name):
    translator = depthplug.load(published(name))
    assert translator.options().unkpen == 0
    (found,) = translator.stream(LINES[:1], unkpen=-100, bare=True, **SHORT)
    assert (found.symbols[0], found.text) == ("<unk>", "")
    (found,) = translator.stream(LINES[:1], unkpen=-100, bare=False, **SHORT)
    assert "<unk>" not in found.symbols or "\ufffd" in found.text
    assert "letter" in dict(found.repairs)


def test_a_command_applies_them_too(copy_of, cli, tmp_path):
    folder = copy_of("bart", "generation_config.json", min_length=23, max_length=24)
    (tmp_path / "in").write_text("Der Hund. Die Katze.\n")
    cli("translate --json", folder, "--input", tmp_path / "in", "--output", tmp_path / "out")
    assert len(json.loads((tmp_path / "out").read_text())["symbols"]) == 23


@pytest.mark.parametrize("name", ["t5", "bart", "nllb"])
def test_text_that_looks_like_a_special_token_stays_text(published, name):
    translator = depthplug.load(published(name))
    translator = translator.for_pair("de", "en") if name != "bart" else translator
    (tokens,) = translator.source_tokens("Der </s> Hund <pad> sieht")
    assert tokens.count(2) == 1
    assert 1 not in tokens


@pytest.mark.parametrize("layout", ["pickle", "shards", "half", "tied"])
def test_other_files_of_weights(published, copy_of, layout):
    folder = copy_of("marian")
    weights = {k: one.clone() for k, one in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    if layout == "pickle":
        torch.save(weights, folder / "pytorch_model.bin")
    elif layout == "tied":  # As in bart-large-cnn
        weights["model.decoder.embed_tokens.weight"] = weights.pop("model.shared.weight")
        save_file(weights, folder / "model.safetensors")
    elif layout == "half":
        save_file({k: one.half() for k, one in weights.items()}, folder / "model.safetensors")
    else:
        places = {key: f"model-{place % 2}.safetensors" for place, key in enumerate(weights)}
        for shard in set(places.values()):
            save_file({k: one for k, one in weights.items() if places[k] == shard}, folder / shard)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    found, expected = (
        depthplug.load(x).translate(LINES, **SHORT) for x in (folder, published("marian"))
    )
    assert found == expected


@pytest.mark.parametrize("name", ["t5", "mbart50", "bart"])
def test_a_tokenizer_of_the_older_files(published, copy_of, name):
    folder = copy_of(name)
    whole = json.loads((folder / "tokenizer.json").read_text("utf-8"))["model"]
    (folder / "tokenizer.json").unlink()
    if name == "bart":
        (folder / "vocab.json").write_text(json.dumps(whole["vocab"]))
        merges = "".join(f"{a} {b}\n" for a, b in whole["merges"])
        (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}", "utf-8")
    pair = {} if name == "bart" else {"source_lang": "de", "target_lang": "en"}
    found, expected = (depthplug.load(x, **pair) for x in (folder, published(name)))
    assert list(map(found.source_tokens, LINES)) == list(map(expected.source_tokens, LINES))
    assert found.codec.prefix == expected.codec.prefix


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "nllb-moe"}, "its model_type is nllb-moe, and depthplug opens only bart"),
        ({"architectures": ["BartForSequenceClassification"]}, "it is a BartForSequenceClass"),
        ({"activation_function": "mish"}, "its activation 'mish' is none of relu"),
        ({"decoder_layers": 2}, "does not fit the model: for decoder.layers.2"),
        ({"architectures": 7}, "do not fit its model_type"),
    ],
)
def test_an_unsupported_model_is_refused_by_its_cause(copy_of, cli_error, changes, cause):
    assert cause in cli_error("translate", copy_of("bart", **changes))


@pytest.mark.parametrize("file", ["model.safetensors", "source.spm", "vocab.json", "config.json"])
def test_a_missing_or_cut_file_is_named(copy_of, file):
    path = copy_of("marian") / file
    path.write_bytes(path.read_bytes()[:99])
    with pytest.raises(DepthplugError, match=r"cut off|damaged"):
        depthplug.load(path.parent).translate(LINES, **SHORT)
    path.unlink()
    with pytest.raises(DepthplugError, match=file):
        depthplug.load(path.parent)


@pytest.mark.parametrize(
    "flags",
    [
        "--decoder-depth 2",
        "--encoder-depth 1",
        "--beam 1 --draft-depth 1",
        "--exit-policy confidence --exit-thresholds 0.5",
    ],
)
def test_a_depth_that_was_never_trained_is_refused(published, cli_error, corpus, flags):
    assert "trained" in cli_error(
        "translate", published("marian"), "--input", corpus / "test.de", flags
    )


def test_grid_and_tune_keep_to_full_depth(published, cli, corpus, tmp_path):
    text = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    flags = "-t en --max-len-b 3 --latency-lines 1"
    cli("grid", published("t5"), *text, flags, "--out", tmp_path / "grid")
    cli("tune", published("t5"), *text, flags, "--min-speedup 0 --out", tmp_path / "tune")
    cells = json.loads((tmp_path / "grid/grid.json").read_text())["cells"]
    trials = json.loads((tmp_path / "tune/tune.json").read_text())["trials"]
    assert {(one["encoder_depth"], one["decoder_depth"]) for one in (*cells, *trials)} == {(2, 3)}
    assert {one["beam"] for one in trials} == {1, 2, 3}


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert is_hub_name("google-t5/t5-small")
    paths = "runs/secret", "secret", "rnus/model.pt", "./a/b", "../b", "/a/b", "a/b/c"
    assert not any(map(is_hub_name, paths))


class Hub(SimpleHTTPRequestHandler):
    """It has one model in two revisions, and one that is gated."""

    def send_head(self):
        self.server.asked.append(self.path)
        _, _, name, _, revision, file = self.path.split("/")
        self.commit = {"main": "a" * 40, "old": "b" * 40}.get(revision, revision)
        self.path = f"/{'old-' * (self.commit[0] == 'b' and file.startswith('generation'))}{file}"
        self.fault = None if Path(self.directory + self.path).exists() else "EntryNotFound"
        if name == "gated" or len(self.commit) != 40:
            self.fault = "GatedRepo" if name == "gated" else "RevisionNotFound"
            return self.send_error(401 if name == "gated" else 404)
        return super().send_head()

    def end_headers(self):
        self.send_header("ETag", f'"{self.path.encode().hex()[:40]:0>40}"')
        self.send_header("X-Repo-Commit", self.commit)
        if self.fault:
            self.send_header("X-Error-Code", self.fault)
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(copy_of, tmp_path, warm):
    """Its `translate` runs the command against it."""
    folder = copy_of("marian")
    (folder / "pytorch_model.bin").write_text("The same weights again.")
    (folder / "old-generation_config.json").write_text('{"num_beams": 999}')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        variables |= {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "cache")}

        def translate(flags, **more):
            command, text = (BIN / "depthplug", "translate --max-len-b 8", flags), "\n".join(LINES)
            return run(
                *command, stdin=text.encode(), env=environment(**variables, **more), check=False
            )

        server.asked, server.translate = [], translate
        server.expected = depthplug.load(folder).translate(LINES, **SHORT)
        yield server
        server.shutdown()


def test_a_hub_name_is_downloaded_once(hub, tmp_path):
    assert hub.translate("a/b").stdout.splitlines() == hub.expected
    hub.shutdown()
    hub.server_close()
    assert not any("pytorch_model" in one for one in hub.asked)
    assert hub.translate("a/b").stdout.splitlines() == hub.expected
    # `hf download` leaves no note of the files that a model lacks.
    shutil.rmtree(tmp_path / "cache/models--a--b/.no_exist")
    for offline in "1", "0":
        assert hub.translate("a/b", HF_HUB_OFFLINE=offline).stdout.splitlines() == hub.expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("a/gated", "it is gated: accept its terms"),
        ("a/b --revision new", "has no --revision new"),
        ("a/b --revision old", "--beam 999"),
    ],
)
def test_the_hubs_refusals_and_revisions(hub, flags, cause):
    assert cause in hub.translate(flags).stderr


@pytest.mark.parametrize("file", ["model.safetensors", "source.spm"])
def test_a_git_lfs_pointer_is_named(copy_of, cli_error, file):
    (path := copy_of("marian") / file).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert f"{file} is only a Git LFS pointer" in cli_error("translate", path.parent)


def test_too_few_positions_are_refused(copy_of, cli_error):
    assert "has 6 positions" in cli_error("translate -t en", copy_of("t5", n_positions=6))


@pytest.mark.parametrize(
    ("name", "cause"), [("t5", "relative positions"), ("marian", "start symbol")]
)
def test_an_export_is_refused_by_its_true_cause(published, cli_error, tmp_path, name, cause):
    error = cli_error(
        "export -t en --format ctranslate2", published(name), "--out", tmp_path / "out"
    )
    assert cause in error
    assert re.findall(r"--\w+", error) == ["--format"]


def test_an_export_keeps_its_pair_as_the_default(published, cli, tmp_path):
    cli("export -s de -t en --format depthplug", published("nllb"), "--out", tmp_path / "out")
    translator = depthplug.load(tmp_path / "out")
    pairs = [translator.for_pair(*one).pair for one in ((), (None, "fr"), ("fr", "de"))]
    assert pairs == ["deu_Latn-eng_Latn", "deu_Latn-fra_Latn", "fra_Latn-deu_Latn"]


def test_a_prompt_or_training_gives_t5_a_new_pair(published, cli, cli_error, corpus, tmp_path):
    folder, prompt = published("t5"), "translate English to German:"
    assert "give its words with --prompt" in cli_error("translate -s en -t de", folder)
    expected = depthplug.load(folder, prompt="").source_tokens(f"{prompt} The dog.")
    told = depthplug.load(folder, source_lang="en", target_lang="de", prompt=prompt)
    assert (told.source_tokens("The dog."), told.options().bare) == (expected, False)
    splits = "--train", corpus / "valid", "--valid", corpus / "test"
    cli("prepare -s en -t de --like", folder, *splits, "--out", tmp_path / "bin")
    flags = "--task depth_translation --arch depth_transformer --criterion nxm_loss --max-update 1"
    trained = fairseq_train(tmp_path / "bin", tmp_path, flags, "--finetune-from-model", folder)
    assert depthplug.load(trained).source_tokens("The dog.") == expected


def test_a_model_without_languages_translates_if_it_is_given_them(published):
    assert depthplug.load(published("mt5")).options().bare
    assert not depthplug.load(published("mt5"), source_lang="de", target_lang="en").options().bare
