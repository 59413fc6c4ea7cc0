"""A transcript as SubRip or WebVTT subtitles, in its own language or another."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from headwise.documents.formats import webvtt
from headwise.documents.formats.cue_text import gap_between, wrapped
from headwise.documents.inline import prose
from headwise.documents.units import Reading
from headwise.tasks.speech.segment import Segment

if TYPE_CHECKING:
    from headwise.translating.pipeline import Pipeline


def as_srt(segments: Iterable[Segment]) -> str:
    """SubRip has no escapes, so what would read as a timing or a tag is given look-alike characters."""
    blocks = []
    for number, cue in enumerate(cues_of(segments), 1):
        text = re.sub("-+>", "→", "\n".join(_lines(cue.text))).replace("<", "‹").replace("{\\", "{")
        blocks.append(f"{number}\n{_timing(cue).replace('.', ',')}\n{text}\n\n")
    return "".join(blocks)


def as_vtt(segments: Iterable[Segment]) -> str:
    return _vtt(list(cues_of(segments)))


def cues_of(segments: Iterable[Segment]) -> Iterator[Segment]:
    """A segment too long for two lines is divided, and its time is shared out by the length of the text."""
    for segment in segments:
        lines = _lines(segment.text) if segment.text else []
        texts = [joined(lines[first : first + 2]) for first in range(0, len(lines), 2)]
        pace = (segment.end - segment.start) / max(sum(map(len, texts)), 1)
        times = [round(segment.start + pace * done, 3) for done in accumulate(map(len, texts), initial=0)]
        for text, (start, end) in zip(texts, pairwise(times), strict=True):
            yield replace(segment, start=start, end=end, text=text)


def translated(segments: Sequence[Segment], pipeline: "Pipeline") -> list[Segment]:
    """Translated as any subtitles are: by whole sentences, which are then spread over their cues again."""
    cues = list(cues_of(segments))
    document = webvtt.read(_vtt(cues, wraps=False).encode(), Reading("The transcript"))
    outcomes = pipeline.run(document.units)
    blocks = document.render([outcome.target for outcome in outcomes]).decode().split("\n\n")[1:-1]
    cues = [
        replace(cue, text=html.unescape(joined(block.split("\n")[1:])))
        for cue, block in zip(cues, blocks, strict=True)
    ]
    for unit, outcome in zip(document.units, outcomes, strict=True):
        for index in range(unit.lines[0] // 3 - 1, unit.lines[-1] // 3):  # cue n's text is on line 3(n + 1)
            notes = dict(zip(cues[index].flags, cues[index].notes, strict=True))
            notes |= {f"translation-{flag}": note for flag, note in outcome.flags.items()}
            cues[index] = replace(cues[index], flags=tuple(notes), notes=tuple(notes.values()))
    wordless = [segment for segment in segments if not segment.text]
    return sorted([*cues, *wordless], key=lambda segment: segment.start)


def joined(lines: Sequence[str]) -> str:
    """With a space between them, unless the script has none."""
    return "".join([*lines[:1], *(gap_between(before, line) + line for before, line in pairwise(lines))])


def clock(seconds: float) -> str:
    """Such as 01:02:03.450."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _vtt(cues: Sequence[Segment], wraps: bool = True) -> str:
    texts = (html.escape("\n".join(_lines(cue.text)) if wraps else cue.text, quote=False) for cue in cues)
    return "WEBVTT\n\n" + "".join(
        f"{_timing(cue)}\n{text}\n\n" for cue, text in zip(cues, texts, strict=True)
    )


def _timing(cue: Segment) -> str:
    return f"{clock(cue.start)} --> {clock(cue.end)}"


def _lines(text: str) -> list[str]:
    return list(map(prose, wrapped((text,))))
