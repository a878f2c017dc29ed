import csv
import tarfile

import pytest

from tests.corpus.archives import serving, write_ted


def test_the_real_tables(real_data, cli, tmp_path):
    cli("fetch ted --langs fr,ko,bg,be --given", real_data / "ted", "--out", tmp_path / "raw")
    sizes = set()
    for split, name in ("train", "train"), ("valid", "dev"), ("test", "test"):
        with (real_data / f"ted/all_talks_{name}.tsv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        for lang in "fr", "ko", "bg", "be":
            whole = [row for row in rows if "NULL" not in row[lang] + row["en"]]
            sizes.add(len(whole))
            for side in "en", lang:
                found = (tmp_path / f"raw/{split}.en-{lang}.{side}").read_text("utf-8")
                assert found == "".join(f"{row[side].strip()}\n" for row in whole)
    assert {0, 4} <= sizes


def test_a_download_and_a_web_page_in_its_place(corpus, cli, cli_error, tmp_path, monkeypatch):
    monkeypatch.delenv("DEPTHPLUG_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_ted(tables := tmp_path / "tables", corpus)
    (archive := tmp_path / "ted_talks.tar.gz").write_text("<html>Gone</html>")
    with serving(tmp_path) as server:
        command = f"fetch ted --langs az --mirror {server.url} --out", tmp_path / "ted/raw"
        assert "is a web page" in cli_error(*command)
        with tarfile.open(archive, "w:gz") as file:
            file.add(tables, ".")
        cli(*command)
    english = (corpus / "test.en").read_text().splitlines()
    assert (tmp_path / "ted/raw/test.en-az.en").read_text().splitlines() == english[2:6]


@pytest.mark.parametrize(
    ("langs", "row", "message"),
    [
        ("xx", "", "--langs xx: must be one of en, az"),
        ("az", "a\tb\n", "line 8: found 2 column(s)"),
    ],
)
def test_mistakes(corpus, cli_error, tmp_path, langs, row, message):
    write_ted(tmp_path, corpus)
    with (tmp_path / "all_talks_dev.tsv").open("a") as file:
        file.write(row)
    flags = f"fetch ted --langs {langs} --given", tmp_path, "--out", tmp_path / "raw"
    assert message in cli_error(*flags)
    assert not (tmp_path / "raw").exists()
