"""Parallel text in any mixture of formats, read as one sequence of pairs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from headwise.addresses import conceal
from headwise.data.delimited import open_delimited
from headwise.data.memories import open_po, open_qt, open_tmx, open_xcstrings, open_xliff
from headwise.data.parts import Part, open_file_pair
from headwise.data.siblings import holds_messages, open_siblings
from headwise.data.streams import content_name, open_bytes
from headwise.data.structured import open_json_lines, open_parquet
from headwise.documents.formats import SUFFIXES
from headwise.errors import HeadwiseError
from headwise.languages import LanguagePair, agree, language_of_flag

_TABLE_READERS: dict[str, Callable[[str, LanguagePair, str], Part]] = {
    ".csv": open_delimited,
    ".tsv": open_delimited,
    ".json": open_json_lines,
    ".jsonl": open_json_lines,
    ".ndjson": open_json_lines,
    ".parquet": open_parquet,
    ".tmx": open_tmx,
    ".xlf": open_xliff,
    ".xliff": open_xliff,
    ".sdlxliff": open_xliff,
    ".mqxliff": open_xliff,
    ".po": open_po,
    ".ts": open_qt,
    ".xcstrings": open_xcstrings,
}


@dataclass(frozen=True)
class Corpus:
    paths: tuple[str, ...]
    source_lang: str | None
    target_lang: str | None
    parts: tuple[Part, ...]

    @property
    def languages(self) -> LanguagePair:
        return self.source_lang, self.target_lang

    def pairs(self) -> Iterator[tuple[str, str]]:
        """One (source, target) for each record, unfiltered. Each call reads the files again."""
        for part in self.parts:
            for _, source, target in part.records():
                yield source, target

    def skipped(self) -> dict[str, int]:
        """How many entries the latest reading passed over, by reason."""
        return dict(sum((Counter(part.skips.dropped) for part in self.parts), Counter()))


def open_corpus(
    paths: Sequence[str],
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Find the format and the languages of each file. One in a single language is followed by its target."""
    names, languages = _names(paths), (language_of_flag(source_lang), language_of_flag(target_lang))
    corpus = Corpus((), *languages, ())
    while len(corpus.paths) < len(names):
        corpus = _with_next(corpus, names[len(corpus.paths) :], encoding)
    return corpus


def open_corpora(
    paths: Sequence[str],
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str = "utf-8",
) -> list[Corpus]:
    """As `open_corpus`, with a corpus for each pair of languages that the files name."""
    names, languages = _names(paths), (language_of_flag(source_lang), language_of_flag(target_lang))
    empty, corpora = Corpus((), *languages, ()), list[Corpus]()
    while rest := names[sum(len(corpus.paths) for corpus in corpora) :]:
        index = _corpus_for(corpora, empty, rest, encoding) if corpora else None
        if index is None:
            corpora.append(_with_next(empty, rest, encoding))
        else:
            corpora[index] = _with_next(corpora[index], rest, encoding)
    return corpora


def _names(paths: Sequence[str]) -> tuple[str, ...]:
    if not paths:
        raise HeadwiseError("No data was given. Name a table, or a source file and a target file.")
    return tuple(conceal(str(path)) for path in paths)


def _corpus_for(corpora: list[Corpus], empty: Corpus, names: Sequence[str], encoding: str) -> int | None:
    """The one to which the next table or pair of files belongs. None if its languages are a new pair."""
    try:
        source, target = _with_next(empty, names, encoding).languages
    except HeadwiseError:  # it may have many languages to choose from; any other fault will come again
        return 0
    fitting = [
        index
        for index, corpus in enumerate(corpora)
        if any(all(map(agree, corpus.languages, pair)) for pair in ((source, target), (target, source)))
    ]
    if len(fitting) > 1:
        raise HeadwiseError(
            f"The data has several pairs of languages, and {names[0]} does not say which it holds. "
            "Name its languages, as in train.en and train.de, or in a table's header."
        )
    return next(iter(fitting), None)


def _with_next(corpus: Corpus, names: Sequence[str], encoding: str) -> Corpus:
    """With the first of these files too, and the second if the two are a pair."""
    path, partner, languages = names[0], next(iter(names[1:]), None), corpus.languages
    if holds_messages(path, partner, languages, encoding):
        part, count = open_siblings(path, partner, languages, encoding), 2
    elif reader := table_reader(path):
        part, count = reader(path, languages, encoding), 1
    elif partner and not table_reader(partner):
        _refuse_documents(path, partner)
        part, count = open_file_pair(path, partner, languages, encoding), 2
    else:
        raise HeadwiseError(
            f"{path} has no partner. Plain files come in pairs, source then target, and --valid or "
            "--monolingual is given once for each file; "
            f"a table's name ends in one of {', '.join(_TABLE_READERS)}. "
            "To train another kind of model, name it with --task, such as --task lm for plain text, "
            "or --task classification for a folder of pictures."
        )
    # The first file to name a language binds the later ones, so that all run in one direction.
    source_lang, target_lang = languages[0] or part.languages[0], languages[1] or part.languages[1]
    return Corpus((*corpus.paths, *names[:count]), source_lang, target_lang, (*corpus.parts, part))


def _refuse_documents(path: str, partner: str) -> None:
    """As lines, two pages would pair their markup, and pass a model's drafts off as translations."""
    ours, theirs = (SUFFIXES.get(content_name(each).suffix.lower(), "plain") for each in (path, partner))
    if ours == theirs != "plain":
        raise HeadwiseError(
            f"{path} and {partner} are documents, whose lines do not translate each other. To pair their "
            f"texts, run `headwise translate pseudo {path} -o {partner} --check --report pairs.xlf`, and "
            "give pairs.xlf."
        )


def table_reader(path: str) -> Callable[[str, LanguagePair, str], Part] | None:
    reader = _TABLE_READERS.get(content_name(path).suffix.lower())
    if reader is open_qt:
        with open_bytes(path) as stream:
            return reader if b"<TS" in stream.read(4096).replace(b"\0", b"") else None  # or it is Tsonga
    return reader
