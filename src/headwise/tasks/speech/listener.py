"""One reading of some windows by the model, with no guard."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from headwise.data.spectrogram import FRAME_RATE, model_input
from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens, beam_search
from headwise.decoding.runner import Runner
from headwise.decoding.stepper import Stepper
from headwise.engine.hardware import Runtime
from headwise.model.sound import STRIDE
from headwise.pretrained.stored import SpeechDetails, StoredModel
from headwise.tasks.speech.timestamps import Grammar, TimedStepper
from headwise.tasks.speech.windows import MARGIN, Window

ENGLISH = "en"
MOST_TOKENS_A_SECOND = 30  # English takes about 4, but some scripts take several for each letter


class Phrase(NamedTuple):
    """What lies between two timestamps."""

    start: int  # in frames of the window
    end: int | None  # None if the model never closed it
    tokens: list[int]
    log_prob: float  # the mean of its tokens'


class Reading(NamedTuple):
    tokens: list[int]  # with the timestamps
    phrases: list[Phrase]
    no_speech: float  # the model's probability that nobody speaks
    languages: dict[str, float]  # and that each is the one spoken


class Listener:
    """Threads may share one."""

    def __init__(self, stored: StoredModel, runtime: Runtime) -> None:
        self.runner, self.tokens = Runner(stored.config, stored.weights, runtime), stored.tokens
        self.details, self.vocabulary = SpeechDetails(**stored.details), stored.vocabulary
        self.window_frames, self.bands = STRIDE * stored.config.sound_positions, stored.config.mel_bands or 0

    def prompt(self, language: str) -> tuple[int, ...]:
        if not self.details.languages:
            return self.tokens.start
        return *self.tokens.start, self.details.languages[language], self.details.transcribe

    def hear(self, window: Window) -> Tensor:
        """The encoder's output."""
        return self.runner.backend.hear(model_input(window.frames, self.window_frames))

    def language_of(self, heard: Sequence[Tensor]) -> str:
        """The likeliest over all these windows. One with no speech in it has little say."""
        if not self.details.languages:
            return ENGLISH
        with self.runner.start(heard, len(heard), 1) as stepper:
            firsts = self._first_impressions(stepper, len(heard))
        return max(self.details.languages, key=lambda code: sum((1 - no) * own[code] for no, own in firsts))

    def read(
        self, windows: Sequence[Window], heard: Sequence[Tensor], language: str, beam: int
    ) -> list[Reading]:
        prompt, count, config = self.prompt(language), len(windows), self.runner.config
        wanted = np.array([8 + len(window) * MOST_TOKENS_A_SECOND // FRAME_RATE for window in windows])
        limits = wanted.clip(max=config.max_positions - len(prompt))
        last_times = [min(len(window) + MARGIN, self.window_frames) // STRIDE for window in windows]
        tokens = Tokens(prompt[-1:], self.tokens.eos, config.vocab_size, self.tokens.banned)
        with self.runner.start(heard, count * beam, len(prompt) + int(limits.max())) as stepper:
            firsts = self._first_impressions(stepper, count)
            if len(prompt) == 1:
                stepper.rewind(1)  # the search feeds the prompt's last token
            else:
                stepper.advance(np.tile(prompt[1:-1], (count, 1)))
            timed = TimedStepper(stepper, Grammar(self.tokens.eos, self.details.first_timestamp), last_times)
            # A length penalty in the search would lead it into loops, whose tokens cost almost nothing. So it
            # finds the likeliest few, and of those the best for its length is taken.
            found = beam_search(timed, tokens, limits, SearchConfig(beam=beam, length_penalty=0), n_best=beam)
        chosen = [max(each, key=lambda one: one.score / (len(one.tokens) + 1)) for each in found]
        return [
            Reading(best.tokens, self._phrases(timed, index, best), *firsts[index])
            for index, best in enumerate(chosen)
        ]

    def warm_up(self) -> None:
        """Run the model once, so that its kernels are compiled."""
        self.language_of([self.hear(Window(0, np.zeros((1, self.bands), np.float32), np.zeros(1, bool)))])

    def _first_impressions(self, stepper: Stepper, count: int) -> list[tuple[float, dict[str, float]]]:
        """After the start token the model names the language, or says that there is no speech."""
        logits = stepper.advance(np.tile(self.tokens.start, (count, 1))).float()
        codes = self.details.languages
        no_speech = logits.softmax(-1)[:, self.details.no_speech].tolist()
        languages = logits[:, list(codes.values())].softmax(-1).tolist()
        return [
            (no, dict(zip(codes, own, strict=True))) for no, own in zip(no_speech, languages, strict=True)
        ]

    def _phrases(self, timed: TimedStepper, window: int, best: Hypothesis) -> list[Phrase]:
        tokens = best.tokens if best.ended else best.tokens[:-1]  # the last was never fed
        log_probs, first = timed.log_probs[window, tuple(tokens)], self.details.first_timestamp
        times = [place for place, token in enumerate(tokens) if token >= first]
        phrases = []
        for opens, closes in zip(times, [*times[1:], len(tokens)], strict=True):
            if closes > opens + 1:
                start, words = STRIDE * (tokens[opens] - first), slice(opens + 1, closes)
                end = STRIDE * (tokens[closes] - first) if closes < len(tokens) else None
                phrases.append(Phrase(start, end, tokens[words], float(np.mean(log_probs[words]))))
        return phrases
