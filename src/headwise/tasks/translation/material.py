"""A translator's training text: from the user's files, through cleaning, to streams of ids."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, starmap
from pathlib import Path, PurePath
from typing import Any, TypeAlias

import numpy as np

from headwise.data.corpus import open_corpora
from headwise.data.staging.pairs import Pair, StagedPairs, open_validation, stage_corpora
from headwise.data.staging.spool import open_places
from headwise.data.tokens import Frame, TokenPairs
from headwise.documents.stand_ins import as_shown
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.pretrained.stored import StoredModel
from headwise.tasks.task import Request, Say
from headwise.tasks.translation import comparison
from headwise.tasks.translation.back_translation import (
    BackTranslator,
    open_monolingual,
    refuse_source_language,
    stage_monolingual,
)
from headwise.tasks.translation.course import SAMPLING_POWER, Course
from headwise.tasks.translation.recipes import teacher_search
from headwise.tasks.translation.roughening import Roughener
from headwise.tasks.translation.streams import Stream
from headwise.tasks.translation.teacher import Teacher, open_sources
from headwise.training.config import TrainingConfig
from headwise.training.run_folder import TEACHINGS

VOCABULARY_SENTENCES = 200_000
_MONOLINGUAL, _PLACES = "monolingual", "pairs"
_Place: TypeAlias = tuple[str, int]  # a file's line, and a pair's number among any others on it


class Material:
    """Its streams are the course's directions and, for back-translation, the reverse if that is not one."""

    def __init__(self, request: Request, inference: Runtime) -> None:
        self.request, self._inference = request, inference
        self.ways = 2 if request.both_directions or request.monolingual else 1  # streams for each corpus
        asked = request.source_lang, request.target_lang
        if request.teacher is None:
            self._corpora = open_corpora(request.data, *asked, request.encoding)
        else:
            self._corpora = [open_sources(request.data, asked, request.encoding, request.teacher)]
        self._valid = open_validation(request.valid, self._corpora, request.encoding)
        pairs = [corpus.languages for corpus in self._corpora]
        self.course = Course(pairs, request.both_directions, request.tuned)
        if request.monolingual and len(pairs) > 1:
            raise HeadwiseError("--monolingual is for one pair of languages, and the data has several.")
        self._monolingual = open_monolingual(request.monolingual, pairs[0][1], request.encoding)
        self.teacher = request.teacher and Teacher(
            request.teacher, pairs[0], teacher_search(request.settings), inference, request.out / TEACHINGS
        )

    def stage(self, scratch: Path) -> dict[str, Any]:
        """Gives what, besides the report's fingerprint, must be the same for a run to resume."""
        request, stage = self.request, partial(stage_corpora, self._corpora, self._valid, scratch)
        if request.base is None:
            staged, split = stage(), dict[str, int]()
        else:
            staged, split = comparison.stage_for_comparison(
                stage, request.base, request.out, bool(request.earlier)
            )
        self.report = staged.report
        self._streams = [
            way for each in staged.each for way in ([each, each.reversed()] if self.ways > 1 else [each])
        ]
        if not all(len(each.train) for each in self._streams):
            raise HeadwiseError(
                "Every target is also a validation target, so the reverse has nothing to train on."
            )
        offered = self._streams[: len(self.course.directions)]
        # These two are needed after the scratch folder has gone.
        self._valid_pairs = [list(each.valid) for each in offered]
        self._samples = [list(each.train.spread(comparison.ALIGNMENT_PAIRS)) for each in offered]
        if self._monolingual:
            refuse_source_language(self._monolingual, self._samples[0])
        self.text = self._monolingual and stage_monolingual(self._monolingual, self._valid_pairs[0], scratch)
        identity = {"source_lang": self.report.source_lang, "target_lang": self.report.target_lang, **split}
        identity |= {"both_directions": True} if request.both_directions else {}
        return identity | ({"monolingual": self.text.report.fingerprint} if self.text else {})

    def teach(self, say: Say) -> None:
        """Have any teacher translate what it has not yet."""
        if self.teacher:
            train = self._streams[0].train
            self.teacher.translate((source for source, _ in train), len(train), say)
            if not (any(self._with_targets(train)) and self.valid_pairs(0)):
                raise HeadwiseError(
                    f"Too few translations by {self.teacher.model.name} are free of flags to train and "
                    "validate on. Check the text's language, and what `headwise translate` makes of it."
                )

    def valid_pairs(self, direction: int) -> list[Pair]:
        pairs = self._valid_pairs[direction]
        if not (self.teacher and self.report.held_out):
            return pairs
        self.teacher.translate((source for source, _ in pairs), len(pairs), lambda _: None)
        return list(self._with_targets(pairs))

    def sample(self, direction: int) -> list[Pair]:
        """Some of the training pairs."""
        return list(self._with_targets(self._samples[direction]))

    def shown_pairs(self) -> Iterator[Pair]:
        return chain.from_iterable(self._shown(each.train) for each in self._streams)

    def vocabulary_sentences(self) -> Iterator[str]:
        count, shares = VOCABULARY_SENTENCES // 2, _shares([len(each.train) for each in self._streams])
        for staged, share in zip(self._streams, shares, strict=True):
            yield from chain.from_iterable(self._shown(staged.train.spread(round(count * share))))
        if self.text:  # no more than the pairs have, or the source's language would be crowded out
            yield from (text for text, _ in self.text.train.spread(min(count, 2 * self.report.train)))

    def encode(self, model: StoredModel, config: TrainingConfig, folder: Path) -> list[TokenPairs]:
        written = []
        for number, (staged, frame) in enumerate(zip(self._streams, self._frames(model), strict=True)):
            own = _folder_of(number, folder)
            written.append(
                TokenPairs.write(self._shown(staged.train), model.vocabulary, own, config.max_length, frame)
            )
            if config.drop_misaligned:
                _write_places(staged, written[-1].left_out, own)
        if self.text:
            sentences = (("", as_shown(text, text)[1]) for text, _ in self.text.train)
            tagged, _ = self.course.back_translation_frames(model)
            TokenPairs.write(sentences, model.vocabulary, folder / _MONOLINGUAL, config.max_length, tagged)
        return written

    def streams(self, model: StoredModel, config: TrainingConfig, folder: Path) -> list[Stream]:
        frames = self._frames(model)
        opened = [TokenPairs.open(_folder_of(number, folder)) for number in range(len(frames))]
        streams = []
        for pairs, frame, share in zip(opened, frames, _shares(list(map(len, opened))), strict=True):
            roughener = Roughener(pairs, frame, model.vocabulary, config.roughening, config.max_length)
            streams.append(Stream(pairs, frame, share, alter=roughener if config.roughening else None))
        return streams

    def back_translator(
        self, model: StoredModel, config: TrainingConfig, folder: Path
    ) -> BackTranslator | None:
        if not self.request.monolingual:
            return None
        text, frames = TokenPairs.open(folder / _MONOLINGUAL), self.course.back_translation_frames(model)
        offers_reverse = self.request.both_directions
        return BackTranslator(model, text, *frames, self._inference, config.max_length, offers_reverse)

    def same_pairs(self, rows: np.ndarray, stream: int, folder: Path) -> dict[int, np.ndarray]:
        """Some rows of a stream, and those that hold the same pairs in any reverse of it."""
        first = stream - stream % self.ways
        places = _places_at(rows, stream, folder)
        return {number: _rows_at(places, number, folder) for number in range(first, first + self.ways)}

    def _frames(self, model: StoredModel) -> list[Frame]:
        frames = self.course.frames(model)
        return (
            [frames[0], self.course.back_translation_frames(model)[1]] if self.request.monolingual else frames
        )

    def _with_targets(self, staged: Iterable[Pair]) -> Iterable[Pair]:
        return self.teacher.pairs(source for source, _ in staged) if self.teacher else staged

    def _shown(self, staged: Iterable[Pair]) -> Iterator[Pair]:
        """With markup and placeholders in the form that translation will show to the model."""
        return starmap(as_shown, self._with_targets(staged))


def places_of(rows: np.ndarray, stream: int, folder: Path) -> list[str]:
    """Each row's file and line. A model's folder is shared, so the file has only its name."""
    return [PurePath(line).name for line, _ in _places_at(rows, stream, folder)]


def _places_at(rows: np.ndarray, stream: int, folder: Path) -> list[_Place]:
    wanted = set(rows.tolist())
    found = {row: place for row, place in enumerate(_read_places(stream, folder)) if row in wanted}
    return [found[row] for row in rows.tolist()]


def _rows_at(places: list[_Place], stream: int, folder: Path) -> np.ndarray:
    """Without those that the stream lacks."""
    wanted = set(places)
    found = {place: row for row, place in enumerate(_read_places(stream, folder)) if place in wanted}
    return np.array([found[place] for place in places if place in found], np.int64)


def _read_places(stream: int, folder: Path) -> Iterator[_Place]:
    with open_places(_folder_of(stream, folder) / _PLACES, "rt") as lines:
        for line, pairs in groupby(lines):
            yield from ((line.rstrip("\n"), number) for number, _ in enumerate(pairs))


def _write_places(staged: StagedPairs, left_out: Sequence[int], folder: Path) -> None:
    absent = set(left_out)
    with open_places(folder / _PLACES, "wt") as places:
        places.writelines(place for number, place in enumerate(staged.train.places()) if number not in absent)


def _folder_of(stream: int, folder: Path) -> Path:
    return folder / str(stream) if stream else folder


def _shares(sizes: list[int]) -> list[float]:
    """Small directions get more than their size would give them."""
    weights = np.array(sizes) ** SAMPLING_POWER
    return (weights / weights.sum()).tolist()
