"""Our scores against those of the `sacrebleu` command."""

import json
import sys
from pathlib import Path

import pytest

from tests.helpers import CASES, lines_of, run, write_lines

CODES = {
    "de": "de DE de_DE de-AT deu ger deu_Latn",
    "zh": "zh zh_CN zh-CN zh_TW zh-Hans zho chi zho_Hans cmn cmn_Hant cn",
    "ja": "ja ja_JP ja-JP ja_XX jpn jpn_Jpan jp",
    "ko": "ko ko_KR ko-KR kor kor_Hang kr",
}
# An output and two references.
TEXTS = {
    "de": (
        ["Er lernt jeden Abend in der Bibliothek.", "Der Zug kommt morgen früh in Bonn an."],
        ["Er liest jeden Abend in der Bibliothek.", "Der Zug kommt morgen Mittag in Bonn an."],
        ["Er lernt jeden Tag im Lesesaal.", "Morgen früh ist der Zug in Bonn."],
    ),
    "zh": (
        lines_of(CASES / "output.zh"),
        lines_of(CASES / "reference.zh"),
        ["他晚上在图书馆里学习。", "火车明天下午到北京。", "完成这个工作需要时间。"],
    ),
    "ja": (
        ["彼は毎晩図書館で勉強します。", "この列車は明日の午後東京に着きます。"],
        ["彼は毎晩図書館で本を読みます。", "この列車は明日の朝東京に着きます。"],
        ["彼は夜に図書館で勉強します。", "列車は明日の午後に到着します。"],
    ),
    "ko": (
        ["그는 매일 밤 도서관에서 공부합니다.", "이 기차는 내일 오후에 서울에 도착합니다."],
        ["그는 매일 밤 도서관에서 책을 읽습니다.", "이 기차는 내일 아침에 서울에 도착합니다."],
        ["그는 밤마다 도서관에서 공부합니다.", "기차는 내일 오후에 도착합니다."],
    ),
}


@pytest.mark.parametrize("lang", CODES)
def test_each_spelling_of_a_language_gives_the_commands_scores(cli, tmp_path, lang):
    output, first, second = map(write_lines, (tmp_path / x for x in "oab"), TEXTS[lang])
    flags = f"-l en-{lang} -m bleu chrf -w 4 -i"
    expected = json.loads(
        run(Path(sys.executable), "-m sacrebleu", first, second, flags, output).stdout
    )
    files = output, output, "--reference", first, "--reference", second
    for code in "", *(f"-t {one}" for one in CODES[lang].split()):
        report = json.loads(cli("compare --json --samples 2", *files, code))
        for key, theirs in zip(("bleu", "chrf"), expected, strict=True):
            assert report["systems"][0][key]["score"] == pytest.approx(theirs["score"], abs=1e-3)
            assert set(theirs["signature"].split("|")) <= set(report["signatures"][key].split("|"))


def test_sacrebleus_warnings_are_passed_on_once(cli, tmp_path, caplog):
    files = [write_lines(tmp_path / name, [f"{name} dog runs ."] * 100) for name in ("A", "The")]
    cli("compare --samples 2", *files, "--reference", files[0])
    assert caplog.text.count("end in a tokenized period") == 1
    cli("compare --samples 2 -t zho --bleu-tokenizer 13a", *files, "--reference", files[0])
    assert "Consider using the 'zh'" in caplog.text
