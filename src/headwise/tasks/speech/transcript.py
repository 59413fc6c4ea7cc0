"""What was said in a recording, and when."""

from dataclasses import dataclass, replace

from headwise.languages import language_of_flag, serving
from headwise.tasks.speech import subtitles
from headwise.tasks.speech.segment import Segment
from headwise.translating.translator import Translator


@dataclass(frozen=True)
class Transcript:
    segments: tuple[Segment, ...]  # in order, and never overlapping
    language: str | None  # None if it was not given, and nobody speaks
    seconds: float  # the length of the recording
    damage: str | None = None  # a sentence, if part of the file could not be read

    @property
    def text(self) -> str:
        return subtitles.joined([segment.text for segment in self.segments if segment.text])

    def srt(self) -> str:
        return subtitles.as_srt(self.segments)

    def vtt(self) -> str:
        return subtitles.as_vtt(self.segments)

    def needs_translating(self, target_lang: str) -> bool:
        return bool(self.text) and not serving(language_of_flag(target_lang) or "", [self.language or ""])

    def translated(self, translator: Translator, target_lang: str) -> "Transcript":
        """With a segment for each subtitle, and the translator's flags added to the transcriber's."""
        if not self.needs_translating(target_lang):
            return self
        languages = self.language, language_of_flag(target_lang)
        segments = subtitles.translated(self.segments, translator.pipeline(*languages))
        return replace(self, segments=tuple(segments), language=languages[1])
