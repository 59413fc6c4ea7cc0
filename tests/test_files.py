import gc
import os
import shutil
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from headwise import HeadwiseError, files
from headwise.documents.versions.state import State


@pytest.fixture
def in_use(monkeypatch):
    """Makes a function fail so many times, as it does on Windows while another program has the file open."""
    monkeypatch.setattr(files.time, "sleep", lambda _: None)

    def patch(owner, name, times):
        usual, refusals = getattr(owner, name), iter(range(times))

        def call(*arguments):
            if next(refusals, None) is None:
                return usual(*arguments)
            error = PermissionError(13, "It is being used by another process")
            error.winerror = 32
            raise error

        monkeypatch.setattr(owner, name, call)

    return patch


def test_a_virus_scanners_brief_hold_is_waited_out(tmp_path, in_use):
    in_use(os, "replace", 3)
    in_use(shutil, "rmtree", 3)
    (tmp_path / "folder").mkdir()
    files.write_text(tmp_path / "file", "new")
    files.remove(tmp_path / "folder")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "new"}


def test_a_file_that_stays_in_use_is_named_and_kept(tmp_path, in_use):
    (tmp_path / "file").write_text("old")
    in_use(os, "replace", 100)
    with pytest.raises(HeadwiseError, match=r"Cannot write .*file: It is being used"):
        files.write_text(tmp_path / "file", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_a_file_that_only_garbage_still_maps_is_removed(tmp_path, in_use):
    in_use(shutil, "rmtree", 1)
    (tmp_path / "tokens").mkdir()
    cycle = [np.memmap(tmp_path / "tokens" / "ids", mode="w+", shape=8)]
    cycle.append(cycle)
    mapped = weakref.ref(cycle[0])
    gc.collect()  # it is now too old for any collection but a full one
    del cycle
    files.remove(tmp_path / "tokens")
    assert mapped() is None and not list(tmp_path.iterdir())


def test_a_file_is_replaced_although_it_is_being_read(tmp_path):
    (tmp_path / "file").write_text("old")
    with (tmp_path / "file").open() as reader:
        threading.Timer(0.1, reader.close).start()
        files.write_text(tmp_path / "file", "new")
    assert (tmp_path / "file").read_text() == "new"


def test_a_failure_over_a_read_only_file_leaves_nothing_behind(tmp_path):
    (tmp_path / "file").write_text("old")
    (tmp_path / "file").chmod(0o444)
    with pytest.raises(ZeroDivisionError), files.open_output(tmp_path / "file"):
        raise ZeroDivisionError
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


@pytest.mark.skipif(os.name != "nt", reason="only Windows has drives")
def test_the_state_names_a_source_on_another_drive(tmp_path):
    state = State(tmp_path)
    assert state.path_of(state.name_of("Q:/docs/a.md")) == Path("Q:/docs/a.md")


def test_messages_are_in_utf8_whatever_the_code_page(tmp_path):
    command = [sys.executable, "-m", "headwise", "data", "翻訳.tsv"]
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert (
        "翻訳.tsv".encode() in subprocess.run(command, cwd=tmp_path, env=legacy, capture_output=True).stderr
    )
