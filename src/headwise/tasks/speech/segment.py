"""A stretch of speech, which is the unit of a transcript and of its subtitles."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Segment:
    start: float  # seconds
    end: float
    text: str  # empty where there is a sound like a voice, but the model found no words
    score: float = 0.0  # the mean log-probability of its tokens
    flags: tuple[str, ...] = ()  # reasons to listen to it again
    notes: tuple[str, ...] = ()  # a sentence on each flag
