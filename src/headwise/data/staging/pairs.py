"""Staging parallel text."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from headwise.data.corpus import Corpus, open_corpora, open_corpus
from headwise.data.report import Report
from headwise.data.rules import fault
from headwise.data.staging.spool import Item, Selection, Spool, digest, drop_duplicates, split
from headwise.errors import HeadwiseError
from headwise.languages import LanguagePair, agree

_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.02, 1000
_REASONS = "empty", "duplicate", "overlong", "mismatched", "overlap"

Pair = tuple[str, str]


@dataclass
class PairReport(Report):
    dropped: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_REASONS, 0))
    source_lang: str | None = None
    target_lang: str | None = None
    source_bytes: int = 0
    target_bytes: int = 0

    @property
    def languages(self) -> LanguagePair:
        return self.source_lang, self.target_lang

    def direction(self) -> str:
        return f"{self.source_lang or 'source'} → {self.target_lang or 'target'}"

    def rows(self) -> dict[str, str]:
        return {"direction": self.direction()} | super().rows()


@dataclass(frozen=True)
class StagedPairs:
    report: PairReport
    train: Selection[Pair]
    valid: Selection[Pair]

    def sample(self, max_sentences: int) -> Iterator[str]:
        """Both sides of pairs spaced evenly through the training text."""
        return (sentence for pair in self.train.spread(max_sentences // 2) for sentence in pair)

    def reversed(self) -> "StagedPairs":
        """Without the training pairs whose source is now that of a validation pair."""
        report = self.report
        report = replace(report, source_lang=report.target_lang, target_lang=report.source_lang)
        report = replace(report, source_bytes=report.target_bytes, target_bytes=report.source_bytes)
        train, valid = (replace(each, decode=_decode_reversed) for each in (self.train, self.valid))
        held_out = {_key(source) for source, _ in valid}
        return StagedPairs(report, train.where(lambda pair: _key(pair[0]) not in held_out), valid)


class StagedCorpora(NamedTuple):
    each: list[StagedPairs]  # one for each pair of languages
    report: PairReport  # of them all


def stage_pairs(
    corpus: Corpus, valid: Corpus | None, folder: Path, max_words: int = 250, *, least_held_out: int = 1
) -> StagedPairs:
    """Clean `corpus` into the scratch `folder`. Without `valid`, hold some of it out for validation.

    `least_held_out` raises the number held out, though never above an eighth of the pairs.
    """
    report = PairReport(source_lang=corpus.source_lang, target_lang=corpus.target_lang)
    # The small files go first, so that a mistake in them shows before the long read.
    given = _spool_validation(valid, corpus, folder / "valid.spool", max_words) if valid else None
    spool = _spool(corpus, folder / "corpus.spool", max_words, report)
    kept = drop_duplicates(spool)

    def hold_out() -> np.ndarray:
        held = kept & np.isin(spool.keys, _sources_to_hold_out(spool.keys[kept], least_held_out))
        held[np.flatnonzero(held)[_MAX_HELD_OUT:]] = False
        return held

    staged = StagedPairs(report, *split(spool, kept, given, hold_out, _decode))
    _require_pairs(corpus, report)
    _measure(staged)
    return staged


def survey(corpus: Corpus, valid: Corpus | None = None, max_words: int = 250) -> PairReport:
    """Clean and split the corpus exactly as training does, and keep only the report."""
    with TemporaryDirectory(prefix="headwise-") as folder:
        return stage_pairs(corpus, valid, Path(folder), max_words).report


def stage_pair_files(
    data: list[str],
    valid: list[str],
    encoding: str,
    folder: Path,
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> StagedCorpora:
    corpora = open_corpora(data, source_lang, target_lang, encoding)
    return stage_corpora(corpora, open_validation(valid, corpora, encoding), folder)


def open_validation(paths: Sequence[str], corpora: Sequence[Corpus], encoding: str) -> list[Corpus | None]:
    """For each of the corpora, the validation pairs in its languages, if any are given."""
    if not paths:
        return [None] * len(corpora)
    if len(corpora) == 1:
        return [open_corpus(paths, *corpora[0].languages, encoding)]
    found: list[Corpus | None] = [None] * len(corpora)
    for given in open_corpora(paths, encoding=encoding):
        fitting = [n for n, each in enumerate(corpora) if all(map(agree, each.languages, given.languages))]
        if len(fitting) != 1:
            trained = "; ".join(f"{each.source_lang} to {each.target_lang}" for each in corpora)
            raise HeadwiseError(f"{given.paths[0]} must name one of the data's directions: {trained}.")
        found[fitting[0]] = given
    return found


def stage_corpora(
    corpora: Sequence[Corpus], valid: Sequence[Corpus | None], folder: Path, least_held_out: int = 1
) -> StagedCorpora:
    staged = []
    for number, (corpus, given) in enumerate(zip(corpora, valid, strict=True)):
        (own := folder / str(number)).mkdir(exist_ok=True)
        staged.append(stage_pairs(corpus, given, own, least_held_out=least_held_out))
    return StagedCorpora(staged, reduce(_together, (each.report for each in staged)))


def _together(first: PairReport, second: PairReport) -> PairReport:
    def listed(*tags: str | None) -> str:
        return ", ".join(dict.fromkeys(", ".join(map(str, tags)).split(", ")))

    counts = "read", "kept", "train", "valid", "source_bytes", "target_bytes"
    total = PairReport(
        **{name: getattr(first, name) + getattr(second, name) for name in counts},
        source_lang=listed(first.source_lang, second.source_lang),
        target_lang=listed(first.target_lang, second.target_lang),
        held_out=first.held_out and second.held_out,
        valid_dropped=dict(Counter(first.valid_dropped) + Counter(second.valid_dropped)),
        fingerprint=hashlib.sha256(
            f"{first.fingerprint} {first.direction()} {second.fingerprint} {second.direction()}".encode()
        ).hexdigest(),
    )
    for report in first, second:
        for reason, count in report.dropped.items():
            total.drop(reason, report.dropped_places.get(reason, ()), count)
    return total


def _spool(corpus: Corpus, path: Path, max_words: int, report: Report, allowed: str | None = None) -> Spool:
    """Each pair takes two lines. One whose fault is the `allowed` one is kept."""

    def items() -> Iterator[Item]:
        for part in corpus.parts:
            for number, source, target in part.records():
                source, target = source.strip(), target.strip()
                reason, key = fault(source, target, max_words), _key(source)
                content = f"{source}\n{target}\n".encode()
                yield Item(f"{part.path}:{number}", [content], None if reason == allowed else reason, key)
            for reason, count in part.skips.dropped.items():
                report.read += count
                report.drop(reason, part.skips.dropped_places[reason], count)

    return Spool(path, items(), report)


def _key(source: str) -> bytes:
    return digest("".join(source.casefold().split()).encode())


def _decode(content: bytes) -> Pair:
    source, target, _ = content.decode().split("\n")
    return source, target


def _decode_reversed(content: bytes) -> Pair:
    return _decode(content)[::-1]


def _spool_validation(valid: Corpus, corpus: Corpus, path: Path, max_words: int) -> Spool:
    """The user's validation pairs, less only those that cannot be scored."""
    names = " and ".join(valid.paths)
    if not (agree(valid.source_lang, corpus.source_lang) and agree(valid.target_lang, corpus.target_lang)):
        raise HeadwiseError(
            f"The validation data in {names} is {valid.source_lang} to {valid.target_lang}, but the training "
            f"data is {corpus.source_lang} to {corpus.target_lang}. Give both in the same order."
        )
    spool = _spool(valid, path, max_words, Report(), allowed="mismatched")
    if not len(spool):
        raise HeadwiseError(
            f"There is nothing to validate on in {names}: no pair has text of at most {max_words} words on "
            "both sides. Give other files, or leave out --valid to hold out some training pairs."
        )
    return spool


def _sources_to_hold_out(source_hashes: np.ndarray, least: int) -> np.ndarray:
    """The lowest hashes whose pairs fill the quota: a choice that does not depend on the corpus's order."""
    total = len(source_hashes)
    quota = min(max(round(_HELD_OUT_SHARE * total), min(least, total // 8), 1), _MAX_HELD_OUT)
    sources, pair_counts = np.unique(source_hashes, return_counts=True)
    if len(sources) < 2:
        return sources[:0]
    fitting = np.flatnonzero(pair_counts <= quota)[:quota]
    if not len(fitting):
        return sources[[pair_counts.argmin()]]
    return sources[fitting[pair_counts[fitting].cumsum() <= quota]]


def _require_pairs(corpus: Corpus, report: PairReport) -> None:
    names = " and ".join(corpus.paths)
    if not report.read:
        raise HeadwiseError(f"The corpus is empty: there are no pairs in {names}.")
    if not report.train:
        reasons = ", ".join(
            f"{count:,} {reason} (first at {report.dropped_places[reason][0]})"
            for reason, count in report.dropped.items()
            if count
        )
        raise HeadwiseError(
            f"Nothing is left to train on: every pair in {names} was dropped: {reasons}. Each line or row "
            "should hold one sentence and its translation, and be absent from the validation data."
        )
    if not report.valid:
        raise HeadwiseError(
            f"There is only one distinct source sentence in {names}, so none can be held out for "
            "validation. Add more pairs, or pass --valid."
        )


def _measure(staged: StagedPairs) -> None:
    report, content = staged.report, hashlib.sha256()
    for pair in staged.train.undecoded():
        content.update(pair)
        source_bytes = pair.index(b"\n")
        report.source_bytes += source_bytes
        report.target_bytes += len(pair) - source_bytes - 2
    content.update(b"\n")  # no sentence is empty, so this marks the border
    for pair in staged.valid.undecoded():
        content.update(pair)
    report.fingerprint = content.hexdigest()
