"""The identifier's tables on disk, against py3langid's own loading."""

import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from headwise.translating import identifier
from headwise.translating.identifier import load_identifier

TEXTS = "Das Haus ist klein.", "The house is small.", "Кућа је мала.", "家は小さい。", ""


@pytest.fixture(scope="module")
def original():
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@pytest.fixture
def unpackings(original, monkeypatch):
    calls = []
    monkeypatch.setattr(LanguageIdentifier, "from_model_file", lambda name: calls.append(name) or original)
    return calls


def ranks(loaded):
    return list(map(loaded.rank, TEXTS))


def test_the_tables_are_unpacked_once_and_again_if_damaged(original, unpackings, tmp_path):
    (tmp_path / "of-another-version.npy").write_bytes(b"old")
    assert ranks(load_identifier(tmp_path)) == ranks(load_identifier(tmp_path)) == ranks(original)
    assert len(unpackings) == 1
    (path,) = tmp_path.iterdir()
    for count, place in enumerate([12, 30_000_000], 2):  # in the header, and in a table
        with path.open("r+b") as file:
            file.seek(place)
            file.write(b"damage")
        assert ranks(load_identifier(tmp_path)) == ranks(original) and len(unpackings) == count
    assert len(list(tmp_path.iterdir())) == 1


def test_tables_are_not_used_with_another_version_of_the_library(unpackings, tmp_path, monkeypatch):
    load_identifier(tmp_path / "cache")
    (tmp_path / "langid.py").write_text("# newer")
    monkeypatch.setattr(identifier.langid, "__file__", str(tmp_path / "langid.py"))
    load_identifier(tmp_path / "cache")
    assert len(unpackings) == 2 and len(list((tmp_path / "cache").iterdir())) == 1


def test_it_works_with_nowhere_to_keep_them(original, unpackings, tmp_path):
    (tmp_path / "file").touch()
    assert ranks(load_identifier(tmp_path / "file" / "cache")) == ranks(original)
