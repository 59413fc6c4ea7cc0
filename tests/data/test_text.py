import bz2
import gzip
import io
import lzma
import ntpath
import os
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headwise.data.streams import local_path
from headwise.data.text import MAX_LINE_CHARACTERS, arriving_lines, read_lines
from headwise.errors import HeadwiseError


class OpenPipe:
    """Hands over the chunks one by one. Asking for more is what would block on a real pipe."""

    def __init__(self, *chunks):
        self.chunks = list(chunks)

    def read(self, size):
        raise AssertionError("read() waits until it has all that was asked for")

    def read1(self, size):
        assert self.chunks, "waited for input that has not arrived"
        return self.chunks.pop(0)


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("one\u2028two\nthree\u0085four\n", ["one\u2028two", "three\u0085four"]),
        ("a\rb\nc\x0b\x0c\u2029d\n", ["a\rb", "c\x0b\x0c\u2029d"]),
        ("a\r\n\r\nb", ["a", "", "b"]),
        ("a\rb\r\rc", ["a", "b", "", "c"]),
        ("a\rb\rc\n", ["a", "b", "c"]),
        ("\n", [""]),
        ("", []),
    ],
)
def test_a_stray_character_ends_no_line(write, text, lines):
    assert list(read_lines(write("a.txt", text))) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_overrides_the_encoding(write, encoding):
    path = write("a.txt", "\ufeffGrüße\r\n犬\r\n".encode(encoding))
    assert list(read_lines(path, "windows-1252")) == ["Grüße", "犬"]


@pytest.mark.parametrize(
    ("encoding", "text"), [("latin-1", "Grüße"), ("cp1251", "пёс"), ("shift_jis", "犬"), ("utf-16be", "犬")]
)
def test_named_encodings(write, encoding, text):
    assert list(read_lines(write("a.txt", text.encode(encoding)), encoding)) == [text]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"fine\n" * 70_000 + "Grüße\n".encode("latin-1"), "line 70001, is not valid utf-8"),
        (b"a\n\xc3", "line 2, is not valid utf-8"),
        ("\ufeffa\nb\n".encode("utf-16-le") + b"\x00\xdcc\x00", "line 3, is not valid utf-16le"),
        ("a\nb\n".encode("utf-16-le"), "line 1, holds a NUL"),
    ],
    ids=["latin-1", "cut short", "lone surrogate", "utf-16 without a mark"],
)
def test_a_wrong_encoding_names_file_line_and_flag(write, content, message):
    with pytest.raises(HeadwiseError, match=f"a.txt, {message}.*--encoding"):
        list(read_lines(write("a.txt", content)))


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(write, encoding):
    with pytest.raises(HeadwiseError, match=f"--encoding {encoding} is not known"):
        list(read_lines(write("a.txt", "a"), encoding))


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("a.GZ", gzip.compress),
        ("a.bz2", bz2.compress),
        ("a.xz", lzma.compress),
        ("a.zip", lambda b: zipped(a=b)),
    ],
)
def test_compressed_files_are_read_whole_or_refused(write, name, compress):
    content = compress(b"a\nb\n")
    assert list(read_lines(write(name, content))) == ["a", "b"]
    with pytest.raises(HeadwiseError, match=f"Cannot read .*{name}"):
        list(read_lines(write(name, content[:-9])))


def test_an_archive_of_several_files_is_refused(write):
    with pytest.raises(HeadwiseError, match="holds 2 files"):
        list(read_lines(write("a.zip", zipped(a=b"a", b=b"b"))))


@pytest.mark.parametrize("name", ["a[1].txt", "a*.txt", "zip::a1.txt", "a?b#c%20.txt"])
def test_local_names_are_literal(write, name):
    if os.name == "nt" and set(name) & set("*?:"):
        pytest.skip("Windows allows no such name")
    write("a1.txt", "wrong")
    assert list(read_lines(write(name, "right"))) == ["right"]


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(HeadwiseError, match="absent: there is no such file"):
        list(read_lines(str(tmp_path / "absent")))
    with pytest.raises(HeadwiseError, match="it is a folder"):
        list(read_lines(str(tmp_path)))


def test_a_line_may_be_long_but_not_endless(write):
    longest = "a" * MAX_LINE_CHARACTERS
    assert list(read_lines(write("a.txt", f"b\n{longest}\n"))) == ["b", longest]
    with pytest.raises(HeadwiseError, match="stdin, line 2, is longer than 1,000,000"):
        list(arriving_lines(OpenPipe(b"b\n", *[b"a" * 250_001] * 4), "stdin"))


@pytest.mark.parametrize(
    ("arrived", "lines"),
    [(b"\n", [""]), (b"a\n", ["a"]), (b"\na", [""]), (b"a\nb\n\xc3", ["a", "b"]), (b"\xff\xfe\n\0", [""])],
)
def test_lines_are_yielded_while_the_pipe_is_open(arrived, lines):
    assert next(arriving_lines(OpenPipe(arrived), "stdin")) == lines


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    lines=st.lists(st.text("aß犬🐕 \u2028\u0085", max_size=4), max_size=5),
    end=st.sampled_from(["\n", "\r\n"]),
    form=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    size=st.integers(1, 7),
)
def test_lines_do_not_depend_on_how_the_bytes_arrive(lines, end, form, size):
    content = "".join(line + end for line in lines).encode(form)
    pipe = OpenPipe(*(content[start : start + size] for start in range(0, len(content), size)), b"")
    assert [line for group in arriving_lines(pipe, "stdin") for line in group] == lines


def test_a_file_of_carriage_returns_may_be_longer_than_any_line(write):
    assert list(read_lines(write("a.txt", "a line\r" * 200_000))) == ["a line"] * 200_000


def test_only_a_real_home_is_expanded_by_windowss_rules(tmp_path, monkeypatch):
    (tmp_path / "me").mkdir()
    monkeypatch.setattr(os.path, "expanduser", ntpath.expanduser)
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "me"))
    monkeypatch.setenv("USERNAME", "me")
    assert local_path("~/a.txt") == tmp_path / "me" / "a.txt"
    assert str(local_path("~draft.txt")) == "~draft.txt"
