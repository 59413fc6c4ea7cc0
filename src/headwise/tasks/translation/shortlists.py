"""Which shortlist a translator searches with."""

from collections.abc import Sequence
from functools import partial

from headwise.data.piece_vocabulary import PieceVocabulary
from headwise.data.vocabularies import Vocabulary
from headwise.decoding.shortlist import Shortlist
from headwise.model.screen import Screen
from headwise.pretrained.lexicon import LexicalShortlist
from headwise.pretrained.stored import StoredModel


def shortlists_for(model: StoredModel, wanted: bool | None) -> dict[str, Shortlist]:
    """By target language. Marian's lists miss too many tokens to be used unless they are `wanted`."""
    if wanted is False:
        return {}
    if model.screens or not wanted or model.lexicon is None:
        return {language: screened(model, screen) for language, screen in model.screens.items()}
    shortlist = Shortlist(partial(_listed, model.vocabulary, model.tokens.eos, model.lexicon))
    return dict.fromkeys(model.languages.targets or [""], shortlist)


def screened(model: StoredModel, screen: Screen) -> Shortlist:
    return Shortlist(partial(_listed, model.vocabulary, model.tokens.eos, None), screen)


def _listed(
    vocabulary: Vocabulary, end: int, lexicon: LexicalShortlist | None, source: Sequence[int]
) -> set[int]:
    """Names, numbers and stand-ins are copied, so the pieces that spell the source are always scored."""
    copy = source
    if isinstance(vocabulary, PieceVocabulary) and vocabulary.source is not vocabulary.target:
        (copy,) = vocabulary.encode([vocabulary.source.decode(list(source))], target=True)
    return {end, *copy, *(lexicon.allowed(source, shared_vocabulary=False) if lexicon else ())}
