"""Sequence-level distillation (Kim and Rush 2016, arXiv 1606.07947): a teacher supplies the targets."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any

from headwise.data.corpus import Corpus, open_corpus, table_reader
from headwise.data.parts import Part, Record, language_of_file
from headwise.data.text import read_lines
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.languages import LanguagePair, agree, language_of_flag, plain_tag
from headwise.pretrained.stored import StoredModel
from headwise.tasks.task import Say, fingerprint
from headwise.tasks.translation.backend import open_translator
from headwise.training.reporting import SECONDS_BETWEEN_LINES, clock

CHUNK_SENTENCES = 1000  # the most work that a kill can lose
# A translation with any of these flags would teach the student a fault.
FAULTS = frozenset(
    ["empty", "cut-off", "loop", "length", "numbers", "omission", "unsure", "language", "untranslated"]
)


def open_sources(paths: Sequence[str], asked: LanguagePair, encoding: str, teacher: StoredModel) -> Corpus:
    """Plain files' lines and tables' source sides. Cleaning wants pairs, so each is its own target."""
    if not paths:
        raise HeadwiseError("No data was given. Name a file of source text, with a sentence on each line.")
    source_lang, target_lang = map(language_of_flag, asked)
    parts = []
    for path in paths:
        if table_reader(path):
            (table,) = open_corpus([path], source_lang, target_lang, encoding).parts
            part = Part(path, table.languages, partial(_source_side, table))
        else:
            part = Part(path, (language_of_file(path), None), partial(_lines, path, encoding))
            if not agree(part.languages[0], source_lang):
                raise HeadwiseError(
                    f"The name of {path} says that it is {part.languages[0]}, but the source language is "
                    f"{source_lang}. With --teacher, give source text alone."
                )
        parts.append(part)
        source_lang, target_lang = source_lang or part.languages[0], target_lang or part.languages[1]
    if teacher.languages.routes:
        chosen = teacher.languages.choose(source_lang, target_lang, teacher.name)
        own_source, own_target = map(plain_tag, chosen[:2])
        source_lang, target_lang = source_lang or own_source, target_lang or own_target
    return Corpus(tuple(paths), source_lang, target_lang, tuple(parts))


def _lines(path: str, encoding: str) -> Iterator[Record]:
    return ((number, line, line) for number, line in enumerate(read_lines(path, encoding), 1))


def _source_side(table: Part) -> Iterator[Record]:
    return ((number, source, source) for number, source, _ in table.records())


class Teacher:
    """Translates each sentence once, and keeps the results at `path` for a run that resumes."""

    def __init__(
        self,
        model: StoredModel,
        languages: LanguagePair,
        search: Mapping[str, Any],
        runtime: Runtime,
        path: Path,
    ) -> None:
        self.model = replace(model, search={**model.search, **search})
        self.runtime, self.path = runtime, path
        self.languages = languages if model.languages.routes else (None, None)

    def translate(self, sources: Iterable[str], count: int, say: Say) -> None:
        """Translate those of these `count` sentences that have not been."""
        translator, remaining, (source_lang, target_lang) = None, iter(sources), self.languages
        passed = done = 0
        with self._saved() as saved:
            while chunk := list(islice(remaining, CHUNK_SENTENCES)):
                passed += len(chunk)
                if not (new := [source for source in chunk if self._find(saved, source) is None]):
                    continue
                if translator is None:
                    say(f"{self.model.name} is translating the text. --minutes does not count this time.")
                    translator = open_translator(self.model, self.runtime)
                    start = last_line = monotonic()
                results = translator.translate(new, source_lang=source_lang, target_lang=target_lang)
                texts = (result.text if FAULTS.isdisjoint(result.flags) else "" for result in results)
                with saved:
                    rows = zip(map(self._key, new), texts, strict=True)
                    saved.executemany("INSERT OR REPLACE INTO translations VALUES (?, ?)", rows)
                done += len(new)
                if (now := monotonic()) - last_line >= SECONDS_BETWEEN_LINES:
                    left, last_line = (count - passed) * (now - start) / done, now
                    say(f"translated {passed:,} of {count:,} sentences, {clock(left)} left")

    def pairs(self, sources: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Each translated sentence with its translation, less those that were flagged."""
        with self._saved() as saved:
            yield from ((source, target) for source in sources if (target := self._find(saved, source)))

    @cached_property
    def _identity(self) -> str:
        return f"{fingerprint(self.model)} {self.languages}"

    def _key(self, source: str) -> bytes:
        return hashlib.blake2b(f"{self._identity}\n{source}".encode(), digest_size=16).digest()

    def _find(self, saved: sqlite3.Connection, source: str) -> str | None:
        row = saved.execute("SELECT target FROM translations WHERE key = ?", [self._key(source)]).fetchone()
        return row and row[0]

    @contextmanager
    def _saved(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as saved:
                saved.execute("CREATE TABLE IF NOT EXISTS translations (key BLOB PRIMARY KEY, target TEXT)")
                yield saved
        except sqlite3.Error as error:
            raise HeadwiseError(
                f"Cannot keep the teacher's translations in {self.path}: {error}. "
                "If the file is damaged, delete it, and the text will be translated again."
            ) from error
