"""The standard preparations. Every archive comes from the test's own server or folder."""

import tracemalloc
from dataclasses import replace

import pytest
from fairseq import options
from fairseq_cli import preprocess

import depthplug
from depthplug.cli.corpus import NAMES
from depthplug.corpus import workers
from depthplug.corpus.downloads.archives import Origins
from depthplug.corpus.stages import prepare_corpus
from depthplug.corpus.standard import CORPORA
from depthplug.text.lines import read_lines
from depthplug.text.processor import TextProcessor
from depthplug.text.subwords import BytePairs
from depthplug.text.vocabulary import Vocabulary
from tests.corpus.archives import HELD_OUT, LAYOUT, TRAINING, member, pack, serving, write_archives
from tests.helpers import OURS, ROOT, arguments, environment, fairseq_train, run


@pytest.fixture(scope="module")
def server(corpus, tmp_path_factory):
    write_archives(folder := tmp_path_factory.mktemp("archives"), corpus)
    with serving(folder) as running:
        running.flags = "--mirror", running.url, "--checksums", folder / "SUMS"
        yield running


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def lines(path):
    return list(read_lines(path))


def contents(folder):
    return {one.name: one.read_bytes() for one in folder.iterdir() if one.is_file()}


@pytest.mark.script
@pytest.mark.parametrize(
    ("name", "members", "valid"),
    [("iwslt14", 1, None), ("wmt14_en_fr", 5, 1), ("wmt16_en_de", 3, 2), ("wmt18_en_de", 4, 2)],
)
@pytest.mark.usefixtures("warm")
def test_the_scripts(name, members, valid, server, tmp_path):
    assert set(NAMES) == set(CORPORA)
    out, variables = tmp_path / "a corpus", environment(DEPTHPLUG_NO_SETUP="1")
    run(ROOT / f"data_prep/{name}.sh", out, *server.flags, env=variables)
    source, target = CORPORA[name].langs
    for lang in source, target:
        sizes = [len(lines(out / f"tok/{split}.{lang}")) for split in ("train", "valid", "test")]
        if name == "iwslt14":
            assert sizes[1:] == [sum(sizes[:2]) // 23, 5 * HELD_OUT]
        else:
            assert sizes == [members * TRAINING - (valid == 1), valid, HELD_OUT]
        assert len(lines(out / f"bin/text/test.{lang}")) == sizes[2]
        assert (out / f"bin/train.{source}-{target}.{lang}.idx").is_file()
    raw = lines(out / "tok/test.en") == lines(out / "bin/text/test.en")
    assert raw == (name == "wmt18_en_de")


@pytest.mark.parametrize("name", ["iwslt14", "wmt16_en_de"])
def test_workers_write_what_fairseq_preprocess_would(name, server, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CHUNK", 40)
    cli("corpus --workers 2", name, tmp_path, "--vocab-size 100", *server.flags)
    codes, (source, target) = (
        BytePairs((tmp_path / "bin/bpecodes").read_bytes()),
        CORPORA[name].langs,
    )
    for path in tmp_path.glob("tok/*.??"):
        text = "".join(" ".join(codes.split(line)) + "\n" for line in lines(path))
        (tmp_path / path.name).write_text(text, "utf-8")
    flags = [f"-s {source} -t {target} --joined-dictionary" if name != "iwslt14" else "-s de -t en"]
    for split in "train", "valid", "test":
        flags += [f"--{split}pref", tmp_path / split]
    argv = arguments(*flags, "--destdir", tmp_path / "stock")
    preprocess.main(options.get_preprocessing_parser().parse_args(argv))
    ours, stock = contents(tmp_path / "bin"), contents(tmp_path / "stock")
    stock.pop("preprocess.log")
    assert len(stock) == 14
    assert {key: ours[key] for key in stock} == stock


def test_a_rerun_skips_stages_and_the_model_reads_raw_text(server, cli, cli_error, tmp_path):
    out = tmp_path / "corpus"
    cli("corpus wmt14_en_fr", out, server.folder, "--vocab-size 150", *server.flags)
    before, stamp = contents(out / "bin"), (out / "tok/train.en").stat().st_mtime_ns
    (out / "bin").rename(out / ".bin.killed.partial")
    server.requests.clear()
    cli("corpus wmt14_en_fr", out, "--vocab-size 150 --workers 1", *server.flags)
    assert (contents(out / "bin"), (out / "tok/train.en").stat().st_mtime_ns) == (before, stamp)
    assert not server.requests
    assert not list(out.glob(".*"))
    assert "is not from iwslt14" in cli_error("corpus iwslt14", out, *server.flags)

    flags = "--disable-validation"
    translator = depthplug.load(fairseq_train(out / "bin", tmp_path, OURS, flags))
    raw, tokenised = (lines(out / name)[0] for name in ("bin/text/test.en", "tok/test.en"))
    text = TextProcessor(translator.vocabulary, "en")
    assert text.words(raw) == tokenised != raw
    assert text.words("\u201cA well-known\u200b U.S.") == "&quot; A well @-@ known U.S ."
    (output,) = translator.stream([raw], max_len_b=5, bare=True)
    target = TextProcessor(translator.vocabulary, "fr")
    assert output.text == target.decode(output.symbols[:-1])
    assert (
        target.decode(target.encode("Der Fluss-Hund, die Katze.")) == "Der Fluss-Hund, die Katze."
    )


def test_the_published_checksum_refuses_a_miniature(server, cli_error, tmp_path):
    error = cli_error("corpus wmt18_en_de", tmp_path, "--mirror", server.url)
    assert "test.tgz does not have the md5 f996c245" in error
    assert not list(tmp_path.glob("**/test.tgz*")) + list(tmp_path.glob("tok"))


def test_memory_is_flat_at_ten_times_the_input(corpus, server, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CHUNK", 50)
    plain = CORPORA["iwslt14"].pipeline
    recipe = replace(CORPORA["iwslt14"], size=20, pipeline=replace(plain, tokenizer=None))
    monkeypatch.setattr("depthplug.corpus.downloads.archives._BLOCK", 2**14)
    start, peaks = workers._start, []
    monkeypatch.setattr(workers, "_start", lambda build: (tracemalloc.stop(), start(build)))
    for place, repeats in enumerate([1, 2, 20]):  # The first warms up.
        members = {one: member(one, corpus, repeats) for one in LAYOUT["de-en.tgz"]}
        (archive := tmp_path / f"{place}.tgz").write_bytes(pack(members))
        tracemalloc.start()
        prepare_corpus("iwslt14", recipe, Origins(archive, server.url), tmp_path / str(place), 2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_iwslt14_is_the_standard_one(real_data, corpus, server, cli, tmp_path):
    folder = real_data / "iwslt14"
    members = {f"de-en/{one.name}": one.read_bytes() for one in folder.glob("xml/*.xml")}
    members |= {one: member(one, corpus) for one in LAYOUT["de-en.tgz"] if "train" in one}
    (tmp_path / "ted.tgz").write_bytes(pack(members))
    cli("corpus iwslt14", tmp_path, tmp_path / "ted.tgz", "--vocab-size 50 --mirror", server.url)
    pairs = []
    for lang in "de", "en":
        ours = lines(tmp_path / f"tok/test.{lang}")
        assert len(ours) == 6750
        for name, start in ("dev2010", 0), ("tst2010", 887 + 1165):
            perl = lines(folder / f"moses/IWSLT14.TED.{name}.de-en.{lang}.gz")
            pairs += zip(ours[start:], perl, strict=False)
    assert len(pairs) == 4904
    assert [one for one in pairs if one[0] != one[1]] == []

    vocabulary = Vocabulary.read(tmp_path / "bin", "de", "en")
    standard = replace(vocabulary.pipeline, subword_model=(folder / "bpe/code").read_bytes())
    split = TextProcessor(replace(vocabulary, pipeline=standard), "de").segmenter.split
    for lang in "de", "en":
        found = [" ".join(split(one)) for one in lines(folder / f"subset/valid.{lang}.gz")]
        assert found == lines(folder / f"bpe/valid.{lang}.gz")
