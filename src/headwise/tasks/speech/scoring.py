"""The word error rate: the fewest words to replace, delete and insert, for each hundred that were said."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from headwise.data.recordings import Recording
from headwise.errors import HeadwiseError
from headwise.tasks.speech.transcriber import Transcriber

RESAMPLES = 1000
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# In a script with no spaces, each letter counts as a word.
_WORD = regex.compile(rf"(?V1)[\w&&[{_UNSPACED}]]\p{{M}}*|[\w--[{_UNSPACED}]]+(?:'[\w--[{_UNSPACED}]]+)*")


@dataclass(frozen=True, kw_only=True)
class WordErrors:
    recordings: int
    words: int  # in the references
    word_error_rate: float  # a percentage
    interval: tuple[float, float]  # 95%, by resampling the recordings
    substitutions: int
    deletions: int
    insertions: int

    def rows(self) -> dict[str, str]:
        low, high = self.interval
        spread = f"  (95%: {low:.2f} to {high:.2f})" if self.recordings > 1 else ""
        return {
            "recordings": f"{self.recordings:,}, with {self.words:,} words",
            "word error rate": f"{self.word_error_rate:.2f}%{spread}",
            "errors": f"{self.substitutions:,} wrong, {self.deletions:,} missing, {self.insertions:,} added",
        }


def words_of(text: str) -> list[str]:
    """Without case or punctuation, which nobody speaks."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


def word_errors(references: Sequence[str], transcripts: Sequence[str]) -> WordErrors:
    said, written = list(map(words_of, references)), map(words_of, transcripts)
    edits = [Levenshtein.editops(*pair) for pair in zip(said, written, strict=True)]
    errors, lengths = np.array(list(map(len, edits))), np.array(list(map(len, said)))
    random = np.random.default_rng(0)
    samples = (random.integers(len(said), size=len(said)) for _ in range(RESAMPLES))
    rates = [100 * errors[sample].sum() / max(lengths[sample].sum(), 1) for sample in samples]
    low, high = np.percentile(rates, [2.5, 97.5]).tolist()
    kinds = Counter(edit.tag for each in edits for edit in each)
    return WordErrors(
        recordings=len(said),
        words=int(lengths.sum()),
        word_error_rate=float(100 * errors.sum() / lengths.sum()),
        interval=(low, high),
        substitutions=kinds["replace"],
        deletions=kinds["delete"],
        insertions=kinds["insert"],
    )


def score_recordings(
    transcriber: Transcriber,
    recordings: Sequence[Recording],
    source_lang: str | None,
    beam: int | None,
    on_each: Callable[[], object],
) -> WordErrors:
    """A damaged recording is an error, since a score without it could not be compared with another."""
    if not any(words_of(each.text) for each in recordings):
        raise HeadwiseError(
            "The references have no words to score. Give a table with a file and a text in each row."
        )
    languages = [transcriber.language(source_lang or each.language) for each in recordings]
    texts = []
    for recording, language in zip(recordings, languages, strict=True):
        transcript = transcriber.transcribe(recording.path, source_lang=language, beam=beam)
        if transcript.damage:
            raise HeadwiseError(f"{transcript.damage} Mend it, or remove {recording.place}.")
        texts.append(transcript.text)
        on_each()
    return word_errors([each.text for each in recordings], texts)
