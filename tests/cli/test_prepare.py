import logging

import pytest
import sentencepiece
from fairseq.data import Dictionary, indexed_dataset

import depthplug
from depthplug.text.subwords import SentencePiece
from tests import helpers
from tests.helpers import OURS, fairseq_train, lines_of, write_lines


def binarised(folder, split, lang):
    return list(map(SentencePiece(b"").join, helpers.binarised(folder, split, lang)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def splits(prefix):
    return "--train", prefix, "--valid", prefix, "--test", prefix


def test_the_binarised_data_is_the_text(data, corpus):
    for split in "train", "valid", "test":
        for lang in "de", "en":
            expected = (corpus / f"{split}.{lang}").read_text("utf-8").splitlines()
            assert binarised(data, split, lang) == expected
    assert len(Dictionary.load(str(data / "dict.de.txt"))) == 656
    assert len(sentencepiece.SentencePieceProcessor(str(data / "sentencepiece.model"))) == 656
    assert (data / "text/test.de").read_bytes() == (corpus / "test.de").read_bytes()


def test_like_a_checkpoint_or_a_folder_gives_the_same_files(
    cli, data, checkpoint, corpus, tmp_path
):
    prefixes = [part for one in ("train", "valid", "test") for part in (f"--{one}", corpus / one)]
    for name, like in ("a", checkpoint), ("b", data):
        cli("prepare -s de -t en", *prefixes, "--like", like, "--out", tmp_path / name)
        assert contents(tmp_path / name) == contents(data)


def test_cleaning_drops_whole_pairs_says_why_and_spares_the_test_set(cli, data, tmp_path, caplog):
    rows = [
        ("der Hund", "the dog"),
        ("", "the cat"),
        ("die Maus " * 20, "the mouse " * 20),
        ("der Mann sieht die Frau im Garten", "the"),
        ("das Kind", "the child"),
    ]
    (tmp_path / "text.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows))
    flags = "--max-length 30 --max-ratio 3 --like"
    with caplog.at_level(logging.INFO):
        cli(
            "prepare -s de -t en",
            *splits(tmp_path / "text"),
            flags,
            data,
            "--out",
            tmp_path / "out",
        )
    assert binarised(tmp_path / "out", "train", "de") == ["der Hund", "das Kind"]
    assert binarised(tmp_path / "out", "train", "en") == ["the dog", "the child"]
    assert binarised(tmp_path / "out", "test", "de") == [source.strip() for source, _ in rows]
    (report,) = (line for line in caplog.messages if line.startswith("train: kept 2 pairs"))
    for reason in "an empty side", "more than 30 subwords", "a length ratio above 3":
        assert f"dropped 1 with {reason}" in report


def test_moses_and_lowercasing_travel_with_the_checkpoint(cli, corpus, tmp_path):
    flags = "--vocab-size 376 --tokenizer moses --lowercase --out"
    cli("prepare -s de -t en", *splits(corpus / "test"), flags, tmp_path / "bin")
    assert all(
        line.islower() and line.endswith(" .") for line in binarised(tmp_path / "bin", "test", "de")
    )
    trained = fairseq_train(tmp_path / "bin", tmp_path, OURS, "--disable-validation")
    (tmp_path / "bin").rename(tmp_path / "gone")
    pipeline = depthplug.load(trained).vocabulary.pipeline
    assert (pipeline.tokenizer, pipeline.split_hyphens, pipeline.lowercase) == ("moses", True, True)


def test_rare_hyphens_are_split_again_as_they_were_for_training(cli, corpus, tmp_path):
    for lang in "de", "en":
        text = (corpus / f"test.{lang}").read_text("utf-8")
        (tmp_path / f"raw.{lang}").write_text(text + "Ein T-Shirt.\n", "utf-8")
    first, second, raw = tmp_path / "first", tmp_path / "second", splits(tmp_path / "raw")
    cli("prepare -s de -t en", *raw, "--vocab-size 336 --tokenizer moses --out", first)
    assert "@-@" not in (first / "dict.de.txt").read_text("utf-8")
    cli("prepare -s de -t en", *raw, "--like", first, "--out", second)
    assert binarised(second, "test", "de")[-1] == "Ein T @-@ Shirt ."
    assert contents(second) == contents(first)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vocab-size 90000", "--vocab-size 90000: too large for this text, which allows at most"),
        ("--vocab-size 10", "--vocab-size 10: too small"),
        ("--vocab-size 356 --max-length 1", "has no usable pair (dropped: 24 with more than 1"),
        ("--vocab-size 356 -t fr", "test.fr: no such file"),
        ("--vocab-size 356 -t de", "they must differ"),
        ("--vocab-size 356 -t en-US", "-t en-US: use only letters"),
        ("--vocab-size 356 --columns 1", "--columns 1: must be two"),
        ("--like nowhere", "nowhere: cannot read the checkpoint"),
    ],
)
def test_a_mistake_leaves_nothing_behind(cli_error, corpus, tmp_path, flags, message):
    langs = "-s de" + " -t en" * (" -t " not in flags)
    command = "prepare", langs, *splits(corpus / "test"), "--out", tmp_path / "out"
    assert message in cli_error(*command, flags)
    assert not any(tmp_path.iterdir())


def test_repeats_and_held_out_sources_leave_the_training_set(cli, data, corpus, tmp_path, caplog):
    rows = list(zip(*(lines_of(corpus / f"valid.{lang}") for lang in ("de", "en")), strict=True))
    retranslated, leaked = (rows[0][0], "Another."), (rows[9][0].replace(" ", "  "), "Other.")
    texts = {"train": [*rows[:8], *rows[:3], retranslated, leaked], "valid": rows[7:9]}
    for name, pairs in {**texts, "test": [rows[9]] * 2}.items():
        write_lines(tmp_path / f"{name}.tsv", map("\t".join, pairs))
    files = [part for one in ("train", "valid", "test") for part in (f"--{one}", tmp_path / one)]
    with caplog.at_level(logging.INFO):
        cli("prepare -s de -t en --max-ratio 99 --like", data, *files, "--out", tmp_path / "a")
    assert binarised(tmp_path / "a", "train", "en") == [en for _, en in [*rows[:7], retranslated]]
    assert len(binarised(tmp_path / "a", "test", "en")) == 2
    assert "dropped 3 with the same text" in caplog.text
    assert "dropped 2 with a source that is in the validation or test set" in caplog.text
    flags = "--keep-duplicates --keep-overlap --max-ratio 99 --like"
    cli("prepare -s de -t en", flags, data, *files, "--out", tmp_path / "b")
    assert len(binarised(tmp_path / "b", "train", "en")) == 13


def test_a_validation_set_is_held_out_by_its_seed(cli, data, corpus, tmp_path):
    def split(name, flags=""):
        out = tmp_path / name
        cli("prepare -s de -t en --train", corpus / "train", "--like", data, flags, "--out", out)
        assert binarised(out, "valid", "de") == lines_of(out / "text/valid.de")
        sides = ([binarised(out, one, x) for x in ("de", "en")] for one in ("train", "valid"))
        return [list(zip(*one, strict=True)) for one in sides]

    train, valid = split("first")
    whole = zip(lines_of(corpus / "train.de"), lines_of(corpus / "train.en"), strict=True)
    assert (len(valid), sorted(train + valid)) == (75, sorted(whole))
    assert split("again", "--seed 1")[1] == valid != split("other", "--seed 2")[1]


def test_very_long_lines_teach_the_subwords_and_a_small_size_has_bytes_on_top(cli, tmp_path):
    text = write_lines(tmp_path / "book", ["Ein Hund.", "Żółw idzie. " * 500])
    cli("prepare -s pl --only-source --vocab-size 60", *splits(text), "--out", tmp_path / "bin")
    assert {"▁Żółw 1", "<0xFF> 1"} <= set(lines_of(tmp_path / "bin/dict.txt"))


def test_an_existing_folder_is_left_alone(cli_error, corpus, tmp_path):
    (tmp_path / "mine").write_text("keep")
    command = "prepare -s de -t en --vocab-size 356", *splits(corpus / "test"), "--out", tmp_path
    assert "already exists" in cli_error(*command)
    assert contents(tmp_path) == {"mine": b"keep"}


def test_several_pairs_share_one_vocabulary(multilingual_data, corpus, cli, tmp_path):
    assert len({one.read_bytes() for one in multilingual_data.glob("dict.*.txt")}) == 1
    assert (
        binarised(multilingual_data, "train", "en")
        == (corpus / "train.en").read_text().splitlines()
    )
    capitals = (corpus / "test.en").read_text().upper()
    assert (multilingual_data / "text/test.de-ne.ne").read_text() == capitals
    prefix = multilingual_data / "text/test.{source}-{target}"
    flags = "--like", multilingual_data, "--out", tmp_path / "again"
    cli("prepare --lang-pairs de-en,de-ne", *splits(prefix), *flags)
    again, first = contents(tmp_path / "again"), contents(multilingual_data)
    assert again.keys() == first.keys()
    assert all(again[name] == first[name] for name in first if name.startswith(("test", "dict")))


def test_monolingual_text_keeps_every_line(corpus, cli, tmp_path):
    lines = [*(corpus / "train.en").read_text().splitlines(), "", " ".join(["dog"] * 400)]
    (text := tmp_path / "book.txt").write_text("\n".join(lines))
    cli("prepare -s en --only-source --vocab-size 456", *splits(text), "--out", tmp_path / "bin")
    dictionary = Dictionary.load(str(tmp_path / "bin/dict.txt"))
    dataset = indexed_dataset.make_dataset(str(tmp_path / "bin/train"), "mmap")
    assert [dictionary.string(dataset[i], "sentencepiece") for i in range(len(dataset))] == lines
    like = "--like", tmp_path / "bin", "--out", tmp_path / "again"
    cli("prepare -s en --only-source", *splits(text), *like)
    assert contents(tmp_path / "again") == contents(tmp_path / "bin")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lang-pairs de-en,de-en", "de-en is there twice"),
        ("--lang-pairs en-en", "not two different languages"),
        ("--lang-pairs de-en -s de", "cannot be combined with -s"),
        ("--lang-pairs de-en,de-fr", "blank.fr: no such file"),
        ("--only-source", "-s is needed"),
        ("--only-source -s fr", "no such file"),
        ("--only-source -s de", "has no text"),
    ],
)
def test_bad_languages(flags, message, cli_error, tmp_path):
    for lang in "de", "en":
        (tmp_path / f"blank.{lang}").write_text("\n")
    rest = *splits(tmp_path / "blank"), "--vocab-size 50 --out", tmp_path / "out"
    assert message in cli_error("prepare", flags, *rest)
    assert not (tmp_path / "out").exists()
