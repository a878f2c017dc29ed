"""The cases of real text, with the real t5-small and Flan-T5."""

import gzip
import json
import re

import pytest

import depthplug
from tests.helpers import CASES, lines_of, write_lines


@pytest.fixture(scope="module")
def t5(t5_small):
    return depthplug.load(t5_small, source_lang="en", target_lang="de", device="cpu")


def translated(t5, name):
    return t5.translate(lines_of(CASES / name))


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        (
            "characters.en",
            "von Łódź nach Tromsø|kostet ¥500|< 5 mg|20 ± 2 °C|½ Tasse|80 m² und 10³ Bücher"
            "|出口 in|Spiel 🎉 und|$1,234,567.89",
        ),
        ("umlauts.en", "Österreich will Änderungen|Ärzte verwenden Öl.|Öffnen Sie"),
        (
            "placeholders.en",
            "Hallo {name}, du hast {count} neue|{{order.number}} wird auf {{order.date}}"
            r"|%s nicht öffnen: %d Dateien|auf <b>Speichern</b>, um"
            r"|in C:\Users\Public\Documents.|`make clean`",
        ),
        (
            "urls.en",
            " https://example.org/news/the-small-house?page=2&lang=en "
            "| https://example.org/~team/summer_school/index.html.",
        ),
        ("transcript.en", "4711"),
    ],
)
def test_each_line_has_what_was_lost(t5, name, wanted):
    for line, part in zip(translated(t5, name), wanted.split("|"), strict=True):
        assert part in line


def test_a_transcript_has_all_its_parts(t5):
    (found,) = translated(t5, "transcript.en")
    assert re.search("März.*Kaffee.*Sommer.*Bank.*Herbst.*Fahrrad.*Norden.*4711", found)


def test_layout_is_kept_and_each_field_is_translated_on_its_own(t5):
    def each(text):
        field = r"[A-Z][\w ]*\w\.?"
        return re.sub(field, lambda found: t5.translate([found[0]])[0], text)

    lines = [*lines_of(CASES / "layout.en"), "The shop is open\n\nCome in"]
    assert t5.translate(lines) == list(map(each, lines))


def test_capitals_and_quotes_get_the_plain_translation(t5):
    capitals, (quoted, plain) = translated(t5, "capitals.en"), translated(t5, "quotes.en")
    assert capitals[::2] == [one.upper() for one in capitals[1::2]]
    assert quoted == f'"{plain}"'
    assert plain.startswith("Guten Abend.")


def test_a_garbled_number_is_copied_and_told_of(t5_small, cli, tmp_path):
    text = write_lines(tmp_path / "text", lines_of(CASES / "characters.en")[-1:])
    record = json.loads(cli("translate --json -t de", t5_small, "--input", text))
    assert record["repairs"] == [{"kind": "copied", "source": "$1,234,567.89"}]


def test_bare_is_the_models_own_output(t5):
    assert t5.translate(["Add ½ cup of milk."], bare=True)[0].count("12") == 1


def test_a_glossary_takes_its_place_in_the_sentence(t5):
    terms = {"printer": "Plotter", "Home Office": None}
    found = t5.translate(["The printer is in the Home Office."], glossary=terms)
    assert re.fullmatch(r"D\w+ Plotter .* Home Office\.", found[0])


def test_real_tags_are_kept(t5, real_data):
    lines = gzip.decompress((real_data / "tags/help-pages.en.gz").read_bytes()).decode().split("\n")
    lines = [one for one in lines if one.count("<") > 3 and len(one) < 130][:8]
    for line, found in zip(lines, t5.translate(lines, beam=1), strict=True):
        assert sorted(re.findall("<.*?>", found)) == sorted(re.findall("<.*?>", line))


def test_flan_follows_any_prompt_and_runs_in_fp16(flan_t5_small, cli, tmp_path):
    line, prompt = "The house is small.", "translate English to Spanish:"
    free = depthplug.load(flan_t5_small)
    (spanish,) = free.translate([f"{prompt} {line}"])
    assert depthplug.load(flan_t5_small, target_lang="es").translate([line]) == [
        "La casa es peque\ufffda."
    ]
    assert spanish == "La casa es pequea."  # as in transformers
    cli("export --format depthplug --precision fp16", flan_t5_small, "--out", tmp_path / "half")
    half = depthplug.load(tmp_path / "half", prompt=prompt)
    assert half.translate([line], beam=1) == free.translate([f"{prompt} {line}"], beam=1)
