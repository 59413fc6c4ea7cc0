import gzip
import json

import pytest

from headwise.data.corpus import open_corpus
from headwise.data.staging.pairs import survey
from headwise.documents import xml
from headwise.errors import HeadwiseError


def tmx(*units, original="en"):
    """Each unit is on a line of its own, from line 2."""
    lines = [
        "<tu>"
        + "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit.items())
        + "</tu>"
        for unit in units
    ]
    return f'<tmx version="1.4"><header srclang="{original}"/><body>\n' + "\n".join(lines) + "</body></tmx>"


def xliff(body, languages='source-language="en" target-language="de"'):
    return f'<xliff version="1.2"><file {languages}><body>{body}</body></file></xliff>'


def pairs(path, *languages):
    corpus = open_corpus([path], *languages)
    return list(corpus.pairs()), corpus.skipped()


MIXED = tmx(
    {"EN": "one", "de_DE": "eins"},
    {"DE": "zwei", "en-GB": "two"},
    {"en-US": "three", "deu": "drei"},
    {"en": "four", "de-DE": " "},
    {"fr": "cinq", "de": "fünf"},
)


@pytest.mark.parametrize("languages", [(), ("en", "de"), ("en-US", "de-DE"), (None, "German"), ("en", None)])
def test_other_spellings_of_a_locale_match_and_the_rest_is_counted(write, languages):
    found, skipped = pairs(write("m.tmx", MIXED), *languages)
    assert found == [("one", "eins"), ("two", "zwei"), ("three", "drei")]
    assert skipped == {"untranslated": 1, "other-language": 1}


def test_the_data_command_reports_what_was_skipped(write, cli):
    path = write("m.TMX.gz", gzip.compress(MIXED.encode("utf-16")))
    code, output, _ = cli("data", path, "--json")
    report = json.loads(output)
    assert (code, report["read"], report["kept"], report["target_lang"]) == (0, 5, 3, "de-DE")
    assert report["dropped_places"] == {"untranslated": [f"{path}:5"], "other-language": [f"{path}:6"]}
    assert "other-language" in cli("data", path)[1]


def test_flags_reverse_the_direction(write):
    path = write("m.tmx", tmx({"en": "one", "de": "eins"}))
    assert (
        pairs(path, "de", "en")[0] == pairs(path, None, "en")[0] == pairs(path, "de")[0] == [("eins", "one")]
    )


def test_the_header_sets_the_direction_whatever_the_order(write):
    path = write("m.tmx", tmx({"de": "eins", "en-GB": "one"}, original="EN-US"))
    assert pairs(path)[0] == [("one", "eins")]


def test_a_target_keeps_to_its_region_and_script(write):
    units = (
        {"en": "a", "pt-PT": "pt", "pt-BR": "br", "zh-TW": "tw"},
        {"en": "b", "pt-PT": "pt", "zh-CN": "cn"},
    )
    path = write("m.tmx", tmx(*units))
    assert pairs(path, "en", "pt-BR") == ([("a", "br")], {"other-language": 1})
    assert pairs(path, "en", "zh-Hans") == ([("b", "cn")], {"other-language": 1})
    with pytest.raises(HeadwiseError, match=r"into pt-BR, pt-PT, zh-CN, zh-TW\. Name one with --target-lang"):
        pairs(path)
    with pytest.raises(HeadwiseError, match=r"no entry from en to fr\. It names en, pt-BR"):
        pairs(path, "en", "fr")


def test_two_regions_of_one_language(write):
    path = write("m.tmx", tmx({"en-GB": "colour", "en-US": "color"}, original="en-US"))
    assert pairs(path)[0] == pairs(path, "en", "en-GB")[0] == [("color", "colour")]


def test_formatting_is_removed_and_variables_are_numbered_alike(write):
    name, count = '<ph x="1">%1$s</ph>', '<ph x="2">%2$d</ph>'
    bold = '<bpt i="1">&lt;b></bpt>{}<ept i="1">&lt;/b></ept>'
    unit = {
        "en": f"{name} has {count} {bold.format('new')}<ph>&lt;br></ph>files",
        "de": f"{count} {bold.format('neue')}\n  Dateien hat {name}",
    }
    assert pairs(write("m.tmx", tmx(unit)))[0] == [("{0} has {1} new files", "{1} neue Dateien hat {0}")]


def test_only_finished_xliff_targets_are_data(write):
    targets = [
        ("", "<target>eins</target>"),
        ("", '<target state="final">a</target>'),
        ('approved="yes"', '<target state="needs-review-translation">drei</target>'),
        ("", '<target state="needs-review-translation">x</target>'),
        ("", '<target state-qualifier="mt-suggestion">x</target>'),
        ('approved="no"', "<target>x</target>"),
        ("", "<target>a</target>"),
        ("", "<alt-trans><source>a</source><target>x</target></alt-trans>"),
    ]
    body = "".join(f"<trans-unit {flags}><source>a</source>{rest}</trans-unit>" for flags, rest in targets)
    assert pairs(write("a.xlf", xliff(body))) == (
        [("a", "eins"), ("a", "a"), ("a", "drei")],
        {"unreviewed": 3, "untranslated": 2},
    )


def test_xliff_2_and_a_file_that_names_no_target_language(write):
    segments = "".join(
        f'<segment state="{state}"><source>a</source><target>{state}</target></segment>'
        for state in ("initial", "translated", "final")
    )
    path = write("a.xliff", f'<xliff version="2.0" srcLang="en"><file><unit>{segments}</unit></file></xliff>')
    assert (
        pairs(path) == pairs(path, "en", "de") == ([("a", "translated"), ("a", "final")], {"unreviewed": 1})
    )


PO = r"""msgid ""
msgstr "Language: de\nContent-Type: text/plain; charset=UTF-8\n"

msgid "Open\nit"
msgstr "Öffne\nes"

#, fuzzy
msgid "Close"
msgstr "Zu"

msgid "Save"
msgstr ""

msgid "%d crate"
msgid_plural "%d crates"
msgstr[0] "%d Kiste"
msgstr[1] "%d Kisten"
"""


def test_po_without_its_fuzzy_entries(write):
    path = write("de.po", PO)
    expected = [("Open it", "Öffne es"), ("%d crate", "%d Kiste"), ("%d crates", "%d Kisten")]
    assert pairs(path, "en", "de-AT") == (expected, {"unreviewed": 1, "untranslated": 1})
    assert pairs(path, "de", "en")[0] == [pair[::-1] for pair in expected]
    assert survey(open_corpus([path])).dropped_places["unreviewed"] == [f"{path}:8"]
    for languages in [("en", "fr"), ("de", "fr"), ("de", None)]:
        with pytest.raises(HeadwiseError, match="has no entry from"):
            pairs(path, *languages)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.tmx", "", "line 1, is not well-formed"),
        ("m.tmx", MIXED[:-20], "line 6, is not well-formed"),
        ("m.tmx", xliff(""), "holds no entries"),
        ("m.tmx", tmx({"en": "alone"}), "has no entry"),
        ("m.xlf", xliff("<trans-unit><source>a</source></trans-unit>"), "1 untranslated"),
    ],
)
def test_bad_files_are_named(write, name, content, message):
    with pytest.raises(HeadwiseError, match=f"{name}.*{message}"):
        survey(open_corpus([write(name, content)]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
@pytest.mark.parametrize("fault", ["&#xB;", "\x08", "Q&A", "&nbsp;", "a < b", "<b>", "</seg></tuv>"])
def test_a_bad_unit_is_counted_and_costs_no_other(write, monkeypatch, fault, encoding):
    monkeypatch.setattr("headwise.documents.xml._CHUNK_BYTES", 100)
    units = [{"en": f"dog {n}", "ja": f"犬 {n}"} for n in range(6)]
    text = tmx(*units[:3], {"en": f"two\nlines {fault}", "ja": "x"}, *units[3:], {"en": "last", "ja": ""})
    text = f'<?xml version="1.0" encoding="{encoding}"?><!-- <tu> -->{text}'
    path = write("m.tmx.gz", gzip.compress(text.encode(encoding)))
    assert pairs(path)[0] == [tuple(unit.values()) for unit in units]
    assert survey(open_corpus([path])).dropped_places == {
        "malformed": [f"{path}:5"],
        "untranslated": [f"{path}:10"],
    }


def test_an_xliff_unit_that_is_never_closed_costs_no_other(write):
    unit = "<trans-unit><source>a</source><target>b</target></trans-unit>"
    assert pairs(write("a.xlf", xliff(unit + unit[:-13] + unit))) == ([("a", "b")] * 2, {"malformed": 1})


UNDECLARED = '<trans-unit tool:id="1"><source>a</source><target>b</target></trans-unit>'


def test_so_many_undeclared_prefixes_that_an_old_parser_falls_silent_are_refused(write, monkeypatch):
    monkeypatch.setattr(xml, "_MOST_ERRORS", 100)
    with pytest.raises(HeadwiseError, match="prefix tool"):
        pairs(write("a.xlf", xliff(UNDECLARED * 200)))


def test_undeclared_prefixes_are_forgiven_and_hide_no_other_fault(write):
    count = (xml._MOST_ERRORS or 201) - 1
    text = xliff(UNDECLARED * count)
    assert pairs(write("a.xlf", text)) == ([("a", "b")] * count, {})
    for damaged in text[:-30], text.replace("</body>", ""):
        with pytest.raises(HeadwiseError, match="not well-formed"):
            pairs(write("a.xlf", damaged))


def test_a_file_in_the_wrong_encoding_is_refused_and_not_thinned(write):
    with pytest.raises(HeadwiseError, match="not well-formed"):
        pairs(write("m.tmx", MIXED.encode("latin-1")))


def test_a_new_projects_memory_is_empty(write):
    assert pairs(write("m.tmx", tmx()), "en", "de") == pairs(write("a.xlf", xliff(""))) == ([], {})


def test_parts_in_different_languages(write):
    files = "".join(
        f'<file source-language="en" target-language="{tag}"><body>'
        f"<trans-unit><source>a</source><target>{tag}</target></trans-unit></body></file>"
        for tag in ("de", "fr")
    )
    assert pairs(write("a.xlf", f"<xliff>{files}</xliff>"), "en", "fr") == (
        [("a", "fr")],
        {"other-language": 1},
    )


@pytest.mark.parametrize(
    ("opening", "is_draft"),
    [
        ('<tu creationid="MT!">', True),
        ('<tu creationid="MT!" changeid="editor">', False),
        ('<tu><prop type="x-ConfirmationLevel">Draft</prop>', True),
        ('<tu><prop type="x-ConfirmationLevel">Translated</prop>', False),
    ],
)
def test_drafts_in_tmx(write, opening, is_draft):
    path = write("m.tmx", tmx({"en": "one", "de": "eins"}).replace("<tu>", opening))
    assert pairs(path) == (([], {"unreviewed": 1}) if is_draft else ([("one", "eins")], {}))


def test_drafts_of_trados_and_memoq(write):
    levels = ["Draft", "Translated", "RejectedSignOff", "ApprovedSignOff"]
    marks = "".join(f'<mrk mtype="seg" mid="{level}">{level}</mrk>' for level in levels)
    states = "".join(f'<seg id="{level}" conf="{level}"/>' for level in levels)
    unit = (
        f"<trans-unit><source>a</source><seg-source>{marks}</seg-source><target>{marks}</target>"
        f'<seg-defs xmlns="http://sdl.com/FileTypes/SdlXliff/1.0">{states}</seg-defs></trans-unit>'
    )
    assert pairs(write("a.sdlxliff", xliff(unit)))[0] == [(level, level) for level in levels[1::2]]
    body = "".join(
        f'<trans-unit xmlns:mq="MQXliff" mq:status="{status}">'
        "<source>a</source><target>b</target></trans-unit>"
        for status in ("MachineTranslated", "ManuallyConfirmed")
    )
    assert pairs(write("a.mqxliff", xliff(body))) == ([("a", "b")], {"unreviewed": 1})


def test_po_entries_keep_their_context_and_plural_number(write):
    (part,) = open_corpus([write("de.po", PO + '\nmsgctxt "menu"\nmsgid "File"\nmsgstr "Datei"\n')]).parts
    assert [(entry.context, entry.count) for entry in part.entries()][1:] == [
        ("", 1),
        ("", 2),
        ("menu", None),
    ]


def test_real_files_agree_with_another_library(shared_data):
    factory = pytest.importorskip("translate.storage.factory")
    for name in (
        "tmx/translate-toolkit-en-ca.tmx",
        "xliff12/symfony-validators.de.xlf",
    ):
        path = str(shared_data / "localisation" / name)
        theirs = [(unit.source.split(), unit.target.split()) for unit in factory.getobject(path).units]
        assert [(source.split(), target.split()) for source, target in pairs(path)[0]] == theirs
    assert len(pairs(str(shared_data / "localisation/tmx/omegat-project-save.tmx"))[0]) == 5  # TMX 1.1
    found, _ = pairs(str(shared_data / "localisation/tmx/kit-inline-utf16le.tmx"))
    assert len(found) == 7
    assert all(len(source.split()) > 0 and "<b>" not in source + target for source, target in found)
