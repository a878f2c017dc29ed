import pytest

from depthplug import DepthplugError
from depthplug.text.copying.glossary import Glossary

TERMS = {"dog": "Köter", "hot dog": "Hotdog", "Apple": None, "C++": "", "出口": "Ausgang"}


def found(glossary, text):
    return [(text[start:stop], span.text) for start, stop, span in glossary.found(text)]


def test_the_longest_whole_term_matches_with_its_capitals():
    text = "Dog, a hot  dog, DOG, dogs, apple, Apple's C++ 在出口处"
    assert found(Glossary(TERMS), text) == [
        *(("Dog", "Köter"), ("hot  dog", "Hotdog"), ("DOG", "KÖTER"), ("Apple", "Apple")),
        *(("C++", "C++"), ("出口", "Ausgang")),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "dog\tKöter\nApple\n"),
        ("a.tsv", "\ufeffen\tde\r\n\r\n dog \tKöter\t\r\nApple\t\r\n"),
        ("a.tsv", "My terms\nnote\tGerman\tEnglish\nrude\tKöter\tdog\n\t\tApple\n"),
        ("a.csv", 'term;translation\n"dog";"Köter"\nApple;\n'),
        ("a.csv", "dog, Köter\nApple\ndog,Köter\n"),
    ],
)
def test_files_as_they_are_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    glossary = Glossary.read(tmp_path / name, ("en", "de"))
    assert found(glossary, "en dog term Apple My terms") == [("dog", "Köter"), ("Apple", "Apple")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("dog\tHund\ndog\tKöter\n", "line 2: 'dog' has another translation on line 1"),
        ("dog\tHund\tnoun\n", "line 1: a glossary has two columns"),
        ("dog=Hund\ncat=Katze\n", "have '=' but no tab"),
        ("\tHund\n", "'Hund' has no term"),
        ("\n", "has no term"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, content, cause):
    (tmp_path / "terms").write_text(content, "utf-8")
    with pytest.raises(DepthplugError, match=cause):
        Glossary.read(tmp_path / "terms", ("en", "de"))
