"""A language model's text: reading, splitting, vocabularies and rows."""

import gzip
import json
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from headwise.data import text
from headwise.data.byte_vocabularies import END, END_ID, learn_vocabulary
from headwise.data.monolingual import list_files, read_documents
from headwise.data.staging import text as staged_text
from headwise.data.staging.text import stage_text
from headwise.data.token_stream import RowOrder, open_streams, write_streams
from headwise.data.vocabularies import reopen_vocabulary
from headwise.errors import HeadwiseError

TEXTS = ["Première ligne.\n\n  Zweite\tZeile\n", "雪が降る。\u2028🙂 a\rb"]
KINDS = "subword", "character", "byte"
PEAR = "user: Name a fruit.\n\nassistant: A pear."
CHAT = [{"role": "user", "content": "Name a fruit."}, {"role": "assistant", "content": "A pear."}]


def prose(words, seed=0):
    choices = ["the", "dog", "sleeps.", "Schnée", "雪が", "降る", "\n", "  ", "42,"]
    return " ".join(random.Random(seed).choices(choices, k=words))


def json_lines(path, texts):
    path.write_text("".join(json.dumps({"text": each}) + "\n" for each in texts))
    return str(path)


def whole(texts):
    joined = "".join(passage + "\0" * ends for passage, ends in texts.passages())
    return joined.split("\0")[:-1]


def test_every_format_gives_the_same_documents(tmp_path):
    folder = tmp_path / "folder"
    (folder / "inner").mkdir(parents=True)
    (folder / "a.txt").write_bytes(TEXTS[0].replace("\n", "\r\n").encode("utf-16"))
    (folder / "inner" / "b.md.gz").write_bytes(gzip.compress(TEXTS[1].encode()))
    (folder / ".DS_Store").write_bytes(b"\0\1")
    (folder / "blank.txt").write_text(" \n")
    rows = [{"id": "x", "Text": each} for each in (TEXTS[0], None, TEXTS[1])]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet")
    (tmp_path / "rows.JSONL").write_text("\n".join(json.dumps({"id": 1, "story": each}) for each in TEXTS))
    for name in "folder", "rows.parquet", "rows.JSONL":
        assert list(read_documents([tmp_path / name])) == TEXTS
    assert len(list_files([folder], skip=folder / "inner")) == 2


@pytest.mark.parametrize(
    "row",
    [
        {"messages": CHAT, "source": "quiz"},
        {"prompt": "Name a fruit.", "messages": CHAT},
        {
            "id": "a",
            "conversations": [
                {"from": "human", "value": "Name a fruit."},
                {"from": "gpt", "value": "A pear."},
            ],
        },
        {"dialogue": [{**each, "content": [{"type": "text", "text": each["content"]}]} for each in CHAT]},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"instruction": "Name a fruit.", "input": "", "output": "A pear."},
    ],
)
def test_conversations_in_every_layout(tmp_path, row):
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "b.parquet")
    assert list(read_documents([tmp_path])) == ["user: Name a fruit.\n\nassistant: A pear."] * 2


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ({"text": "Fruit", "messages": CHAT}, PEAR),
        ({"text": f"<s>{PEAR}</s>", "messages": CHAT}, f"<s>{PEAR}</s>"),
        ({"messages": json.dumps(CHAT)}, PEAR),
        ({"messages": CHAT[:1], "response": "A pear."}, PEAR),
        ({"input": "Name a fruit.", "output": "A pear."}, PEAR),
        ({"instruction": "Name a", "input": "fruit", "prompt": "Name a fruit.", "output": "A pear."}, PEAR),
        ({"system_prompt": "S", "question": "Q", "response": "A"}, "system: S\n\nuser: Q\n\nassistant: A"),
        ({"instruction": "I", "question": "Q", "answer": "A"}, "user: I\n\nQ\n\nassistant: A"),
        ({"history": CHAT, "prompt": "Q", "response": "A"}, f"{PEAR}\n\nuser: Q\n\nassistant: A"),
        (
            {"instruction": "Q", "output": "A", "history": [["Name a fruit.", "A pear."]]},
            f"{PEAR}\n\nuser: Q\n\nassistant: A",
        ),
    ],
)
def test_no_part_of_a_conversation_is_lost(tmp_path, row, wanted):
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    assert list(read_documents([tmp_path])) == [wanted]


def test_a_conversation_is_held_out_whole(tmp_path):
    rows = [{"prompt": prose(50, seed), "response": "The end."} for seed in range(30)]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    staged = stage_text([str(tmp_path / "a.json")], [], "utf-8", tmp_path)
    assert sorted(whole(staged.train) + whole(staged.valid)) == sorted(read_documents([tmp_path / "a.json"]))
    assert (staged.report.conversations, staged.report.valid) == (30, 2)


def test_chunks_may_end_anywhere(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes("".join(TEXTS).replace("\n", "\r\n").encode() + b"\r")
    for size in 1, 2, 5:
        monkeypatch.setattr(text, "_CHUNK_BYTES", size)
        assert list(read_documents([tmp_path / "a.txt"])) == ["".join(TEXTS) + "\r"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"one\ntwo\ncaf\xe9", r"a.txt, line 3, is not valid utf-8.*--encoding"),
        ("a.png", b"\x00\x00", "a.png, line 1, holds a NUL"),
        ("a.txt", b" \n", "no text in"),
        ("a.jsonl", b'{"en": "a", "de": "b"}', "it has 'en', 'de'. Name one 'text'"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ["b"]}', "row 2: 'text' should be text"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ', "line 2, is not valid JSON"),
        ("a.jsonl", b'{"id": "a", "tokens": [1]}', "does not say which field"),
        ("a.jsonl", b'{"title": "a", "parts": ["b c"]}', "does not say which field"),
        ("a.jsonl", b'{"messages": [{"role": "user", "content": [{"image": "a"}]}]}', "row 1 has a message"),
        ("a.jsonl", json.dumps({"chosen": CHAT, "rejected": CHAT}).encode(), "'chosen' and 'rejected'"),
        ("a.parquet", b"PAR1", "Cannot read .*a.parquet"),
    ],
)
def test_bad_text_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HeadwiseError, match=message):
        list(read_documents([tmp_path]))


@pytest.mark.parametrize("content", [prose(3000), "雪" * 5000], ids=["lines", "no spaces or lines"])
def test_one_file_gives_its_end_to_validation(tmp_path, monkeypatch, content):
    monkeypatch.setattr(staged_text, "PASSAGE_BYTES", 100)
    (tmp_path / "a.txt").write_bytes(content.encode())
    staged = stage_text([str(tmp_path / "a.txt")], [], "utf-8", tmp_path)
    (head,), (tail,) = whole(staged.train), whole(staged.valid)
    assert head + tail == content
    assert 0.04 < staged.report.valid_bytes / len(content.encode()) <= 0.05
    assert head.endswith("\n") == ("\n" in content)


def test_short_documents_are_held_out_whole_whatever_their_order(tmp_path):
    texts, held = [prose(20, seed) for seed in range(600)], []
    for order in texts, [*texts[::-1], "", texts[5]]:
        staged = stage_text([json_lines(tmp_path / "a.jsonl", order)], [], "utf-8", tmp_path)
        assert sorted(whole(staged.train) + whole(staged.valid)) == sorted(texts)
        held.append(whole(staged.valid))
    assert held[0] == held[1]
    assert 25 <= len(held[0]) <= 35
    places = {"empty": [f"{tmp_path / 'a.jsonl'}:601"], "duplicate": [f"{tmp_path / 'a.jsonl'}:602"]}
    assert (staged.report.read, staged.report.kept, staged.report.dropped_places) == (602, 600, places)


def test_given_validation_text_is_not_trained_on(tmp_path):
    train, valid = json_lines(tmp_path / "a.jsonl", "abc"), json_lines(tmp_path / "b.jsonl", "cd")
    staged = stage_text([train], [valid], "utf-8", tmp_path)
    assert (whole(staged.train), whole(staged.valid)) == (["a", "b"], ["c", "d"])
    assert staged.report.dropped["overlap"] == 1
    assert (
        staged.report.fingerprint
        != stage_text([train], [json_lines(tmp_path / "c.jsonl", "ce")], "utf-8", tmp_path).report.fingerprint
    )
    with pytest.raises(HeadwiseError, match="is also the validation text"):
        stage_text([train], [train], "utf-8", tmp_path)


def test_a_missing_vocabulary_is_named(tmp_path):
    with pytest.raises(HeadwiseError, match=r"no vocabulary\.model or tokenizer\.json"):
        reopen_vocabulary(tmp_path)


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~draft.txt").write_text("words", encoding="utf-8")
    assert list(read_documents(["~draft.txt"])) == list(read_documents(["."])) == ["words"]


@pytest.mark.usefixtures("needs_links")
def test_a_linked_folder_is_read_once(tmp_path):
    for name in "notes", "elsewhere":
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(name, encoding="utf-8")
    (tmp_path / "notes" / "more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "notes")
    assert list(read_documents([str(tmp_path / "notes")])) == ["notes", "elsewhere"]


@pytest.mark.parametrize("kind", KINDS)
def test_any_text_comes_back_from_any_vocabulary(tmp_path, kind):
    learn_vocabulary(kind, [prose(500)], 280).save_into(tmp_path)
    vocabulary, generator = reopen_vocabulary(tmp_path), random.Random(0)
    noise = ["".join(chr(generator.randrange(1, limit)) for _ in range(50)) for limit in (128, 800, 0xD800)]
    texts = [*TEXTS, *noise, f" a{END}b <0x80> ", prose(50, 1)]
    rows = vocabulary.encode(texts)
    assert vocabulary.decode(rows) == texts
    assert not any(END_ID in row for row in rows)
    sizes = {"byte": 257, "character": 257 + len("é雪が降る"), "subword": 280}
    assert len(vocabulary) == sizes[kind]
    if kind == "subword":
        assert len(rows[-1]) < 0.6 * len(texts[-1].encode())
    else:
        assert len(rows[-1]) == len(texts[-1].encode() if kind == "byte" else texts[-1])


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_learning_subwords_uses_the_threads_given_and_any_number_learns_the_same():
    script = f"""
import os
from headwise.data.byte_vocabularies import learn_vocabulary
count, environment = len(os.listdir("/proc/self/task")), dict(os.environ)
for threads in 1, 5:
    pieces = learn_vocabulary("subword", {[prose(99, seed) for seed in range(9)]!r}, 300, threads).pieces()
    print(len(os.listdir("/proc/self/task")) - count, hash(tuple(pieces)))
assert environment == os.environ
"""
    one, pieces, five, same = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert (one, five, pieces) == ("0", "5", same)


def test_encoding_in_passages_gives_the_ids_of_whole_documents(tmp_path, monkeypatch):
    monkeypatch.setattr(staged_text, "PASSAGE_BYTES", 64)
    texts, vocabulary = (
        [prose(400, seed) for seed in range(3)],
        learn_vocabulary("subword", [prose(500)], 300),
    )
    files = json_lines(tmp_path / "a.jsonl", texts), json_lines(tmp_path / "b.jsonl", TEXTS)
    staged = stage_text(files[:1], files[1:], "utf-8", tmp_path)
    write_streams({"train": staged.train, "valid": staged.valid}, vocabulary, END_ID, tmp_path / "tokens")
    wanted = [token for row in vocabulary.encode(texts) for token in (*row, END_ID)]
    stream = open_streams(tmp_path / "tokens")["train"]
    inputs, gold = stream.take(np.array([0]), len(stream))
    assert (inputs[0].tolist(), gold[0].tolist()) == ([END_ID, *wanted[:-1]], wanted)
    assert sum(map(len, staged.train.sample(staged.train.size // 4))) == pytest.approx(
        len("".join(texts)) / 4, rel=0.1
    )


def test_each_epoch_predicts_every_token_once_in_an_order_that_follows_from_the_step():
    order = RowOrder(tokens=240, length=8, rows=4, seed=3)
    starts = np.concatenate([order.starts(step) for step in range(15)])
    assert Counter(((starts[:30, None] + np.arange(8)) % 240).ravel()) == Counter(range(240))
    assert set(starts[:30]) != set(starts[30:])
    assert RowOrder(240, 8, 4, 3).starts(7).tolist() == starts[28:32].tolist()
