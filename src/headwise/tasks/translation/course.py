"""The directions that a translator is to learn, and the tokens that will ask it for each."""

from collections.abc import Sequence
from dataclasses import replace

from headwise.data.tokens import Frame
from headwise.data.vocabularies import Vocabulary
from headwise.data.vocabulary import LANGUAGE_TOKENS, TAG_TOKEN
from headwise.errors import HeadwiseError
from headwise.languages import LanguagePair
from headwise.pretrained.directions import Languages, Marks, Route
from headwise.pretrained.stored import StoredModel

SAMPLING_POWER = 0.5  # a direction's share of each batch grows with this power of its size


class Course:
    """`base` is a model whose own way of naming languages is to be kept."""

    def __init__(self, pairs: Sequence[LanguagePair], both_ways: bool, base: StoredModel | None) -> None:
        self.directions = [way for pair in pairs for way in ([pair, pair[::-1]] if both_ways else [pair])]
        self._targets = list(dict.fromkeys(target for _, target in self.directions))
        self._inherited: Languages | None = None
        if len(self.directions) > 1:
            self._check_several(base)
        if base and not (len(self.directions) == 1 and _may_change_direction(base.languages, *pairs[0])):
            chosen = {base.languages.choose(*way, base.name).target_lang for way in self.directions}
            self._inherited = base.languages
            if len(base.languages.targets) > 1:
                self._inherited = replace(
                    base.languages, default_target=chosen.pop() if len(chosen) == 1 else None
                )

    def _check_several(self, base: StoredModel | None) -> None:
        if not all(source and target and source != target for source, target in self.directions):
            raise HeadwiseError(
                "A model of several directions must know their languages. Name them as in train.en and "
                "train.de, or give --source-lang and --target-lang."
            )
        if base is None and len(self._targets) > len(LANGUAGE_TOKENS):
            raise HeadwiseError(
                f"A new model can write at most {len(LANGUAGE_TOKENS)} languages, and this data has "
                f"{len(self._targets)}. Train several, or adapt one with --from facebook/m2m100_418M."
            )

    def languages(self, vocabulary: Vocabulary) -> Languages:
        """Where there is a choice of target, a token before the source names it."""
        if self._inherited is not None:
            return self._inherited
        if len(self._targets) == 1:
            return Languages(tuple(Route.fixed(*way) for way in self.directions))
        marks = {
            target: Marks(before=(vocabulary.pieces().index(token),))
            for target, token in zip(self._targets, LANGUAGE_TOKENS, strict=False)
        }
        return Languages(
            tuple(
                Route({str(source): Marks()}, {str(target): marks[target]})
                for source, target in self.directions
            )
        )

    def frames(self, model: StoredModel) -> list[Frame]:
        return [_frame(model, model.languages.choose(*way, model.name).marks) for way in self.directions]

    def back_translation_frames(self, model: StoredModel) -> tuple[Frame, Frame]:
        """For made-up sources, which are tagged, and for the reverse, which the model need not offer."""
        (forward, *reverse), pieces = self.frames(model), model.vocabulary.pieces()
        tagged = replace(forward, before_source=(*forward.before_source, pieces.index(TAG_TOKEN)))
        unoffered = _frame(model, Marks(before=(pieces.index(LANGUAGE_TOKENS[0]),)))
        return tagged, next(iter(reverse), unoffered)


def _frame(model: StoredModel, marks: Marks) -> Frame:
    tokens = model.tokens
    before, after = tokens.around_source(marks)
    start, *forced = tokens.start + marks.forced
    size = max(model.config.vocab_size, model.config.source_vocab_size or 0)
    return Frame(tuple(before), tuple(after), start, tuple(forced), tokens.eos, tokens.pad, size, tokens.mask)


def offers(languages: Languages, source_lang: str | None, target_lang: str | None) -> bool:
    try:
        return not languages.routes or bool(languages.choose(source_lang, target_lang, "The model"))
    except HeadwiseError:
        return False


def _may_change_direction(offered: Languages, source: str | None, target: str | None) -> bool:
    """Whether the data names other languages, and the model is never told them.

    The model's own pair the other way round is more likely a slip, and so is left to be refused.
    """
    marks = [
        marks for route in offered.routes for marks in (*route.sources.values(), *route.targets.values())
    ]
    stated = bool(offered.sources and offered.targets)
    own_pair = stated and (offers(offered, source, target) or offers(offered, target, source))
    named = bool(source and target) or not offered.routes
    return named and not own_pair and set(marks) <= {Marks()}
