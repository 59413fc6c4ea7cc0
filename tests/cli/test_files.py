"""`headwise translate` over documents and folders."""

import csv
import gzip
import io
import json
import os
import random
import sys

import polib
import pytest
import torch

from headwise.data.text import read_lines
from headwise.data.vocabulary import LearnedVocabulary
from headwise.documents.inline import prose
from headwise.documents.units import Outcome
from headwise.documents.versions.state import STATE_NAME
from headwise.engine.hardware import choose_runtime
from headwise.model.config import ModelConfig
from headwise.model.weights import wanted_shapes
from headwise.pretrained.directions import Languages, Route
from headwise.pretrained.own import own_tokens
from headwise.pretrained.stored import StoredModel
from headwise.tasks.translation.backend import open_translator
from headwise.translating import file_kinds, file_plan
from headwise.translating.pipeline import Pipeline


def catalogue(language, **messages):
    header = f'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n"Language: {language}\\n"\n'
    return header + "".join(f'\nmsgid "{source}"\nmsgstr "{target}"\n' for source, target in messages.items())


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def tree(folder):
    found = [path for path in folder.rglob("*") if path.is_file()]
    found = [path for path in found if path.name != STATE_NAME]
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in found}


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


@pytest.fixture(scope="module")
def translator(corpus):
    """An untrained model, from English to German."""
    vocabulary = LearnedVocabulary.learn([line for file in corpus for line in read_lines(str(file))], 400)
    shape = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 16, "d_ff": 16, "heads": 2}
    config = ModelConfig(vocab_size=len(vocabulary), **shape)
    torch.manual_seed(0)
    model = StoredModel(
        name="model",
        task="translation",
        config=config,
        weights={name: torch.randn(size) for name, size in wanted_shapes(config).items()},
        vocabulary=vocabulary,
        tokens=own_tokens(vocabulary),
        languages=Languages((Route.fixed("en", "de"),)),
        search={"max_length_ratio": 0.0, "max_length_extra": 10},
        max_source_tokens=64,
    )
    return open_translator(model, choose_runtime("cpu", "fp32", 1, training=False))


@pytest.fixture
def run(cli, translator, tmp_path, monkeypatch):
    """The command, in an empty folder, with a model that is loaded already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("headwise.cli.options.load_model", lambda *_: translator)
    return lambda words, **keywords: cli("translate", "pseudo", *words.split(), **keywords)


@pytest.fixture
def batches(monkeypatch):
    """Makes the pipeline write capitals, flag "odd" and be interrupted at "stop". Gives its batch sizes."""
    sizes = []

    def shout(unit):
        if "stop" in prose(unit.source):
            raise KeyboardInterrupt
        target = tuple(part.upper() if isinstance(part, str) else part for part in unit.source)
        flags = {"numbers": "It is odd."} if "odd" in prose(unit.source) else {}
        return Outcome(target, score=-0.5, flags=flags)

    def run(_, units):
        sizes.append(len(units))
        return list(map(shout, units))

    monkeypatch.setattr(Pipeline, "run", run)
    return sizes


def test_a_folder_is_mirrored_and_its_files_share_a_batch(run, batches, tmp_path):
    documents = {"a.md": "# One\n\nSee `it`.\n", "deep/er/b.TXT": " two\r\n", "en.json": '{"k": "three"}\n'}
    write(tmp_path / "in", documents | {"logo.png": b"\x89PNG", ".git/d.md": "x", "~$e.docx": "lock"})
    write(tmp_path / "in", {"node_modules/f.md": "x", "package.json": '{"name": "my app"}'})
    code, output, notes = run("in -o out/de")
    wanted = {"a.md": "# ONE\n\nSEE `it`.\n", "deep/er/b.TXT": " TWO\r\n", "en.json": '{"k": "THREE"}\n'}
    assert (code, output, tree(tmp_path / "out/de"), batches) == (0, "", wanted, [4])
    totals, *skipped = notes.replace(os.sep, "/").splitlines()
    assert totals == "4 units in 3 files: 4 by the model. None flagged."
    assert skipped[:3] == [
        "2 files left alone: hidden (in/.git; in/~$e.docx)",
        "1 file left alone: not in a format that is read (in/logo.png)",
        "1 file left alone: installed packages (in/node_modules)",
    ]
    assert skipped[3].endswith("(in/package.json)")


def test_every_unit_returns_to_its_place_at_any_batch_size(run, batches, tmp_path, monkeypatch):
    draw = random.Random(0)
    for size in 1, 3, 7:
        monkeypatch.setattr("headwise.cli.progress.MOST_AT_ONCE", size)
        texts = {f"{i}.txt": "".join(f"f{i} l{j}\n" for j in range(draw.randint(1, 12))) for i in range(9)}
        write(tmp_path / "in", texts)
        batches.clear()
        assert run(f"in -o {size}")[0] == 0
        assert tree(tmp_path / str(size)) == {name: text.upper() for name, text in texts.items()}
        assert set(batches[:-1]) == {size}


@pytest.mark.parametrize(
    ("words", "printed", "written"),
    [
        ("a.md", "# A", {}),
        ("z.md.gz", "# Z `z`", {}),
        ("a.md -o new/x.md", "", {"new/x.md": "# A"}),
        ("a.md -o out/", "", {"out/a.md": "# A"}),
        ("a.md b.txt z.md.gz -o out", "", {"out/a.md": "# A", "out/b.txt": "B\r\n", "out/z.md": "# Z `z`"}),
        ("one two -o out", "", {"out/one/d.md": "D", "out/two/d.md": "E"}),
        ("one -o one/de", "", {"one/de/d.md": "D"}),
        ("b.txt c.txt", "B\nC\n", {}),
        ("b.txt -o x.txt", "", {"x.txt": "B\r\n"}),
        ("b.txt c.txt -o x.txt", "", {"x.txt": "B\nC\n"}),
        ("b.txt c.txt -o out", "", {"out/b.txt": "B\r\n", "out/c.txt": "C"}),
        ("b.txt lines.en -o out", "", {"out": "B\n# L `L`\n"}),
    ],
)
def test_where_each_kind_of_input_goes(run, batches, tmp_path, words, printed, written):
    texts = {"a.md": "# a", "b.txt": "b\r\n", "c.txt": "c", "one/d.md": "d", "two/d.md": "e"}
    write(tmp_path, texts | {"lines.en": "# l `l`\n", "z.md.gz": gzip.compress(b"# z `z`")})
    assert run(words)[:2] == (0, printed)
    (tmp_path / "z.md.gz").unlink()
    assert tree(tmp_path) == texts | {"lines.en": "# l `l`\n"} | written


def test_a_large_text_file_streams_past_the_limit_on_documents(run, batches, tmp_path, monkeypatch):
    monkeypatch.setattr(file_plan, "LARGEST_TEXT_DOCUMENT", 10)
    monkeypatch.setattr(file_kinds, "MAX_DOCUMENT_BYTES", 20)
    write(tmp_path, {"big.txt": "line\n" * 10})
    assert run("big.txt -o out.txt")[0] == 0
    assert (tmp_path / "out.txt").read_text() == "LINE\n" * 10


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("one", "Name a folder for them with -o"),
        ("a.md one/d.md -o all.md", "Name a folder for them with -o"),
        ("a.docx", "is not text"),
        ("a.pdf", "a format that is not read"),
        ("a.md -o a.html", "keeps its format"),
        ("a.md --json", "--json is for lines"),
        ("one -o out --raw", "--raw is for lines"),
        ("a.en --raw --glossary a.en", "takes no --glossary"),
        ("a.md - -o out", "Standard input"),
        ("a.en -o one", "is a folder"),
        ("one -o a.en", "a.en is not a folder"),
        ("a.md -o a.en/x.md", "a.en is not a folder"),
        ("pictures -o out", "holds no file that can be translated"),
        ("one/d.md one/one/d.md -o out", "would both become"),
        ("one -o . --overwrite", "which is also to be translated"),
        ("a.md --memory lost.tmx", "lost.tmx: there is no such file"),
        ("one -o out --glossary a.pdf", "a.pdf"),
        ("a.md --report r.pdf", ".html, .xlf or .csv"),
        ("a.md --report page.html", "--overwrite"),
        ("page.html --report page.html --overwrite", "a name of its own"),
        ("page.html -o out/ --report out/page.html", "a name of its own"),
        ("a.md -o a.md", "--overwrite"),
        ("one -o one", "and 1 more already exist"),
        ("one -o out --beam 0", "beam (0)"),
        ("one -o out --encoding utf-9", "utf-9 is not known"),
        ("one -o out --target-lang fr", "and 1 more: "),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(run, batches, tmp_path, words, cause):
    names = "a.md", "a.en", "a.docx", "a.pdf", "page.html", "one/d.md", "one/one/d.md", "pictures/p.png"
    write(tmp_path, dict.fromkeys(names, "text"))
    before = set(tmp_path.rglob("*"))
    code, output, notes = run(words)
    assert (code, output, notes.count("\n"), batches) == (2, "", 1, [])
    assert cause in notes
    assert (tree(tmp_path), set(tmp_path.rglob("*"))) == (dict.fromkeys(names, "text"), before)


@pytest.mark.skipif(os.name == "nt", reason="needs links and permissions")
@pytest.mark.usefixtures("needs_links")
def test_an_input_is_replaced_only_when_asked_even_through_links(run, batches, tmp_path):
    write(tmp_path, {"in/a.md": "a"})
    source = tmp_path / "in/a.md"
    source.chmod(0o600)
    (tmp_path / "soft.md").symlink_to(source)
    (tmp_path / "hard.md").hardlink_to(source)
    (tmp_path / "linked").symlink_to(source.parent)
    (tmp_path / "in/loop").symlink_to(source.parent)
    for words in "in/a.md -o soft.md", "in/a.md -o hard.md", "in -o linked", "soft.md -o in/a.md":
        code, _, notes = run(words)
        assert (code, "--overwrite" in notes, source.read_text()) == (2, True, "a")
    assert run("in/a.md -o hard.md --overwrite")[0] == 0
    assert source.read_text() == "a"
    assert run("in -o linked --overwrite")[0] == 0
    assert (source.read_text(), source.stat().st_mode & 0o777) == ("A", 0o600)
    assert (tmp_path / "linked").is_symlink()


def test_a_second_run_does_not_read_what_the_first_wrote(run, batches, tmp_path):
    write(tmp_path, {"a.md": "a"})
    for _ in range(2):
        assert run(". -o de --report review.html --overwrite")[0] == 0
    assert tree(tmp_path).keys() == {"a.md", "de/a.md", "review.html"}


def test_bad_files_are_named_and_the_others_go_on(run, batches, tmp_path):
    bad = {
        "broken.xlf": "<xliff>\n<file>\n</xliff>",
        "deep.en.json": "[" * 100_000,
        "half.en.json": '{"k": "\\ud800"}',
        "latin.txt": b"one\ncaf\xe9\n",
        "huge.srt": "",
    }
    write(tmp_path / "in", bad | {"a.md": "odd", "blocked/b.md": "b", "z.md": "z"})
    write(tmp_path, {"out/blocked": "a file"})
    os.truncate(tmp_path / "in/huge.srt", file_kinds.MAX_DOCUMENT_BYTES + 1)
    code, _, notes = run("in -o out --fail-on-flags --report r.csv")
    assert (code, tree(tmp_path / "out")) == (2, {"a.md": "ODD", "z.md": "Z", "blocked": "a file"})
    errors = [line for line in notes.splitlines() if line.startswith("Error: ")]
    causes = "broken.xlf, line 3", "deep.en.json", "half.en.json", "50 MB", "latin.txt, line 2", "b.md"
    assert [cause in error for cause, error in zip(causes, errors, strict=True)] == [True] * 6
    assert "Not translated: 6 files" in notes
    assert [row["flags"] for row in rows_of(tmp_path / "r.csv")] == ["error"] * 6 + ["numbers", ""]


def test_the_size_limit_holds_for_what_is_compressed(run, tmp_path, monkeypatch):
    monkeypatch.setattr(file_kinds, "MAX_DOCUMENT_BYTES", 1 << 20)
    write(tmp_path, {"a.md.gz": gzip.compress(b"a" * (2 << 20))})
    assert run("a.md.gz") == (2, "", "Error: a.md.gz is larger than 1 MB. Split it into parts.\n")


def test_an_interrupted_run_keeps_whole_files_and_can_be_finished(run, batches, tmp_path, monkeypatch):
    monkeypatch.setattr("headwise.cli.progress.MOST_AT_ONCE", 2)
    write(tmp_path / "in", {"a.txt": "a", "b.txt": "b\nstop", "c.txt": "c"})
    code, _, notes = run("in -o out --report r.csv")
    assert (code, tree(tmp_path / "out"), len(rows_of(tmp_path / "r.csv"))) == (130, {"a.txt": "A"}, 1)
    assert "1 of 3 files finished" in notes
    write(tmp_path, {"in/b.txt": "b", "out/a.txt": "edited"})
    code, _, notes = run("in -o out --report r.csv")
    assert (code, "1 file left alone: translated in an earlier run" in notes) == (0, True)
    assert tree(tmp_path / "out") == {"a.txt": "edited", "b.txt": "B", "c.txt": "C"}


def test_a_later_run_renews_what_has_changed_and_keeps_every_correction(run, batches, tmp_path):
    names = "same.txt", "changed.txt", "corrected.txt", "both.txt"
    write(tmp_path / "in", dict.fromkeys(names, "old"))
    assert run("in -o out")[0] == 0
    write(tmp_path / "in", dict.fromkeys(["changed.txt", "both.txt", "theirs.txt"], "new"))
    write(tmp_path / "out", dict.fromkeys(["corrected.txt", "both.txt", "theirs.txt"], "mine"))
    batches.clear()
    code, _, notes = run("in -o out")
    kept = dict.fromkeys(["corrected.txt", "both.txt", "theirs.txt"], "mine")
    assert (code, batches, tree(tmp_path / "out")) == (
        2,
        [1],
        {"same.txt": "OLD", "changed.txt": "NEW"} | kept,
    )
    assert "both.txt has been corrected" in notes and "theirs.txt already exists" in notes

    assert run("in -o out --overwrite")[0] == 0
    copies = {name.split("-")[-1]: text for name, text in tree(tmp_path / "out").items() if name[0] == "."}
    assert copies == {"corrected.txt": "mine", "both.txt": "mine"}
    assert (tmp_path / "out" / STATE_NAME).read_text().count("\n[") == 5


def test_a_new_glossary_renews_outputs_and_another_direction_does_not_replace_them(run, batches, tmp_path):
    write(tmp_path, {"in/a.txt": "a", "in/b.txt": "b", "g.csv": "en,de\ndog,Hund\n"})
    run("in -o out --glossary g.csv")
    write(tmp_path, {"out/b.txt": "mine", "g.csv": "en,de\ndog,Köter\n"})
    assert (run("in -o out --glossary g.csv")[0], batches) == (0, [2, 1])
    assert "already exist" in run("in -o out --glossary g.csv --target-lang fr")[2]
    assert tree(tmp_path / "out") == {"a.txt": "A", "b.txt": "mine"}


def test_running_again_does_not_lose_flags_or_a_reviewed_report(run, batches, tmp_path):
    write(tmp_path / "in", {"a.txt": "odd\nfine"})
    words = "in -o out --fail-on-flags --report r.csv"
    assert run(words)[0] == 1
    first = rows_of(tmp_path / "r.csv")
    assert (run(words)[0], batches, rows_of(tmp_path / "r.csv")[:2]) == (1, [2], first)
    write(tmp_path, {"r.csv": "reviewed"})
    assert (run(words)[0], (tmp_path / "r.csv").read_text()) == (2, "reviewed")


@pytest.mark.skipif(os.name == "nt", reason="needs to ask whether a process runs")
def test_a_killed_run_leaves_nothing_that_outlasts_the_next(run, batches, tmp_path):
    write(tmp_path, {"in/sub/a.txt": "a", "in/b.txt": "b"})
    run("in -o out")
    running = f".c.txt.{os.getppid()}.partial"
    write(tmp_path / "out", {"sub/.a.txt.999999999.partial": "half", running: "half"})
    with (tmp_path / "out" / STATE_NAME).open("a") as state:
        state.write('\n["b.t')
    assert run("in -o out")[0] == 0
    assert tree(tmp_path / "out") == {"sub/a.txt": "A", "b.txt": "B", running: "half"}


@pytest.mark.parametrize("words", ["a.en -o x", "a.md -o x", "a.md -o ./"])
def test_a_file_that_appears_during_the_run_stays_and_so_does_the_work(run, tmp_path, monkeypatch, words):
    write(tmp_path, {"in/a.en": "a", "in/a.md": "a"})
    target = tmp_path / ("a.md" if words.endswith("/") else "x")

    def translate_while_someone_writes(_, units):
        target.write_text("theirs")
        return [Outcome(("A",)) for _ in units]

    monkeypatch.setattr(Pipeline, "run", translate_while_someone_writes)
    code, _, notes = run(f"in/{words}")
    (spare,) = tmp_path.glob("*.new-*")
    assert (code, target.read_text(), spare.read_text().strip()) == (2, "theirs", "A")
    assert spare.name in notes


STRUCTURED = {
    "table.ods.gz": gzip.compress(b"en\tde\n"),
    **dict.fromkeys(["a.tex", "a.ini", "a.toml", "a.en.rc", "a.lua", "a.invented"], "Text\n"),
    "code.ts": "export const en = {\n  hello: 'Welcome back',\n};\n",
    "script.pl": "use strict;\nmy $name = shift;\nprint($name);\n",
    "messages": "hello=Welcome back\nsave=Save the file\n",
    "rows.en": '{"text": "A house."}\n',
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_what_is_not_known_to_be_plain_text_is_refused_by_name(run, batches, tmp_path, name):
    write(tmp_path, {name: STRUCTURED[name]})
    code, output, notes = run(name)
    assert (code, output, batches) == (2, "", [])
    assert name in notes and "a format that is not read" in notes


@pytest.mark.parametrize(
    "name",
    [
        "test.en",
        "notes.txt",
        "NOTES",
        "a.pl",
        "a.ts",
        "a.eng_Latn",
        "a.en-de",
        "a.src",
        "a.en.tok",
        "a.en.001",
    ],
)
def test_plain_text_is_read_as_lines(run, batches, tmp_path, name):
    text = '<b>Note</b>: x = 1;\n"Yes", he said;\n{name} left.\n[laughs]\n'
    write(tmp_path, {name: text})
    assert run(name)[:2] == (0, text.upper())


def test_settings_in_a_folder_are_named_and_a_page_without_text_is_copied(run, batches, tmp_path):
    settings = {"openapi.yaml": "type: object\nmethod: get\n", "requirements-dev.txt": "some package\n"}
    write(tmp_path / "in", settings | {"code.md": "```\nonly code\n```\n", "a.md": "a"})
    code, _, notes = run("in -o out")
    assert (code, tree(tmp_path / "out")) == (0, {"a.md": "A", "code.md": "```\nonly code\n```\n"})
    assert all(name in notes for name in [*settings, "code.md"])
    assert "No text to translate" in run("in/code.md")[2]


def xliff_part(target, unit):
    return f'<file source-language="en" target-language="{target}"><body>{unit}</body></file>'


def test_the_parts_of_an_xliff_file_that_the_model_offers_are_translated(run, batches, tmp_path):
    unit = '<trans-unit id="1" maxwidth="4" size-unit="char"><source>house</source></trans-unit>'
    write(
        tmp_path, {"a.xlf": f'<xliff version="1.2">{xliff_part("fr", unit)}{xliff_part("de", unit)}</xliff>'}
    )
    code, output, notes = run("a.xlf")
    assert (code, xliff_part("fr", unit) in output, output.count("HOUSE")) == (0, True, 1)
    assert "1 left alone: in a part whose languages are not this run's" in notes
    assert "1 flagged" in notes  # it has five characters


def test_existing_translations_are_left_alone_unless_asked(run, batches, tmp_path):
    write(tmp_path, {"a.po": catalogue("de", yes="Ja", no=""), "done.po": catalogue("de", yes="Ja")})
    _, output, notes = run("a.po")
    assert [(entry.msgstr, entry.fuzzy) for entry in polib.pofile(output)] == [("Ja", False), ("NO", True)]
    assert "2 units in 1 file: 1 by the model, 1 left alone." in notes
    assert [entry.msgstr for entry in polib.pofile(run("a.po --retranslate")[1])] == ["YES", "NO"]
    code, output, notes = run("done.po")
    assert (code, output, "--retranslate" in notes) == (0, catalogue("de", yes="Ja"), True)


def test_a_file_s_own_languages_are_used_or_found_to_contradict(run, batches, tmp_path):
    write(tmp_path / "in", {f"{tag}.po": catalogue(tag, yes="") for tag in ("de_AT", "fr")})
    code, _, notes = run("in -o one")
    assert (code, list(tree(tmp_path / "one"))) == (2, ["de_AT.po"])
    assert "fr.po: " in notes and "does not translate into fr" in notes
    code, _, notes = run("in -o two --target-lang de")
    assert (code, list(tree(tmp_path / "two"))) == (2, ["de_AT.po"])
    assert "fr.po gives its target language as fr, but --target-lang is de" in notes


def test_a_memory_is_read_for_the_region_that_each_file_declares(run, tmp_path):
    variants = {"en": "January", "de-AT": "Jänner", "de-DE": "Januar"}
    unit = "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in variants.items())
    write(tmp_path, {"m.tmx": f'<tmx version="1.4"><header srclang="en"/><body><tu>{unit}</tu></body></tmx>'})
    write(
        tmp_path / "in",
        {f"{i}.po": catalogue(tag, January="") for i, tag in enumerate(["de_AT", "de_DE"] * 2)},
    )
    code, _, notes = run("in -o out --memory m.tmx")
    found = [polib.pofile(tmp_path / f"out/{i}.po")[0].msgstr for i in range(4)]
    assert (code, found, notes.count("The memory has 1 entry")) == (0, ["Jänner", "Januar"] * 2, 2)


def test_a_real_model_with_a_glossary_and_two_memories(run, tmp_path, translator, corpus):
    sentence = corpus[0].read_text(encoding="utf-8").split("\n")[0]
    memories = {"m.tsv": "en\tde\nGood night.\tGute Nacht.\n", "m.po": catalogue("de", Hello="Guten\\nTag")}
    write(tmp_path, memories | {"g.csv": "en,de\nzebra,Katze\nyak,Hund\n"})
    lines = f"{sentence}\nGood night.\nHello\n\n408\nThe zebra sleeps.\n"
    code, output, notes = run("--glossary g.csv --memory m.tsv --memory m.po", stdin=lines.encode())
    *results, with_term = output.splitlines()
    assert (code, results) == (
        0,
        [translator.translate(sentence).text, "Gute Nacht.", "Guten Tag", "", "408"],
    )
    assert "Katze" in with_term
    assert "The glossary has 2 entries for en → de.\nThe memory has 2 entries for en → de.\n" in notes
    assert "5 lines in 1 file: 2 by the model, 2 from memory, 1 copied." in notes


def test_raw_is_the_bare_model(run, translator):
    bare = translator.translate("408", raw=True)
    assert bare.text != "408"
    assert run("", stdin=b"408\n") == (0, "408\n", "")
    result = json.loads(run("--raw --json", stdin=b"408\n")[1])
    assert (result["text"], result["score"]) == (bare.text, pytest.approx(bare.score))


def test_flags_are_counted_with_their_places_and_can_fail_a_job(run, batches, tmp_path):
    write(tmp_path, {"a.en": "fine\nodd\n", "b.en": "\nodd\nodd\nodd\n", "c.en": "fine\n"})
    code, output, notes = run("a.en b.en --fail-on-flags")
    assert (code, output.count("\n")) == (1, 6)
    assert "5 lines in 2 files: 5 by the model. 4 flagged.\n  4 numbers: " in notes
    assert "a.en, line 2; b.en, line 2; b.en, line 3; ...\n" in notes
    assert (run("a.en b.en")[0], run("c.en --fail-on-flags")[0]) == (0, 0)


def test_a_key_cannot_command_the_terminal(run, batches, tmp_path):
    write(tmp_path, {"a.json": '{"\\u001b[2J": "odd"}'})
    notes = run("a.json")[2]
    assert "[2J" in notes and "\x1b" not in notes


def test_a_bar_is_drawn_on_a_terminal_and_errors_pass_above_it(run, batches, tmp_path, monkeypatch):
    write(tmp_path / "in", {"a.txt": "a\n" * 100, "[bold]b.txt": ""})
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    notes = run("in -o out")[2]
    assert "100%" in notes and "[bold]b.txt" in notes
    assert batches == [64, 36]


def test_a_template_becomes_a_catalogue_and_a_finished_one_needs_no_model(run, batches, tmp_path):
    write(tmp_path / "in", {"app.pot": catalogue("", yes=""), "ru.po": catalogue("ru", yes="Да")})
    assert run("in -o out")[0] == 0
    written = tree(tmp_path / "out")
    assert written["ru.po"] == catalogue("ru", yes="Да") and 'msgstr "YES"' in written["app.po"]


@pytest.mark.parametrize("lock", ['approved="yes"', 'xmlns:mq="MQXliff" mq:locked="locked"'])
def test_retranslating_leaves_locked_units_alone(lock, run, batches, tmp_path):
    units = "".join(
        f'<trans-unit id="{text}" {attributes}><source>{text}</source><target>alt</target></trans-unit>'
        for text, attributes in (("shut", lock), ("free", ""))
    )
    file = f'<file source-language="en" target-language="de"><body>{units}</body></file>'
    write(tmp_path, {"a.xlf": f'<xliff version="1.2">{file}</xliff>'})
    code, output, notes = run("a.xlf --retranslate")
    assert (code, "SHUT" in output, "FREE" in output) == (0, False, True) and "1 left alone" in notes


def test_an_update_takes_its_languages_from_the_model_and_then_from_the_state(
    run, batches, tmp_path, monkeypatch
):
    write(tmp_path, {"app.pot": catalogue("", yes="", no="")})
    assert run("app.pot -o app.po --update")[0] == 0
    write(tmp_path, {"app.pot": catalogue("", yes="")})
    monkeypatch.setattr("headwise.cli.options.load_model", None)
    assert run("app.pot -o app.po --update")[0] == 0
    written = polib.pofile(tmp_path / "app.po")
    assert ([entry.msgstr for entry in written], written.metadata["Language"], batches) == (
        ["YES"],
        "de",
        [2],
    )


def test_a_link_from_another_file_still_finds_its_heading(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Pipeline, "run", lambda _, units: [Outcome(("Neu ", *unit.source)) for unit in units])
    write(tmp_path / "in", {"a.md": "# First steps\n", "b.md": "# Other\n\n[Go](a.md#first-steps)\n"})
    assert run("in -o out")[0] == 0
    assert tree(tmp_path / "out") == {
        "a.md": '# Neu First steps<a id="first-steps"></a>\n',
        "b.md": "# Neu Other\n\nNeu [Go](a.md#first-steps)\n",
    }
