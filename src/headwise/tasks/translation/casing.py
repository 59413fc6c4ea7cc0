"""Titles and labels as a model would have met their words. A small vocabulary cuts "Playing" strangely."""

import regex

from headwise.data.vocabularies import Vocabulary
from headwise.languages import base_language

FEWEST_RAISED = 3  # words after the first; fewer may be a name
KNOWN_PIECE = 3  # letters for each cut; a word that is cut more finely may be a name
# Title Case is an English custom, and these are the words that it leaves low.
_MINOR = {
    *("a", "an", "the", "and", "but", "or", "nor", "as", "at", "by"),
    *("for", "from", "in", "into", "of", "on", "over", "to", "up", "with"),
}
_RAISED = regex.compile(r"(?<=\w[^\w'’]+)(?:\p{Lu}\p{Ll}+(?!\w)|A(?= \p{Lu}))")
# A shorter word is too often a name, or only the start of other words.
_LABEL = regex.compile(r"(\p{Lu}\p{Ll}{3,})[:.…]*")
_RAISING_NOUNS = "de", "lb"
_LOW = regex.compile(r"(?<![\w'’-])\p{Ll}\w*")


def in_usual_case(text: str, vocabulary: Vocabulary) -> str:
    """Any other text is left as it is, and so is a word that the vocabulary knows better with its capital."""
    if any(low[0] not in _MINOR for low in _LOW.finditer(text)) or len(_RAISED.findall(text)) < FEWEST_RAISED:
        return text

    def usual(match: regex.Match) -> str:
        word = match[0]
        low, high = vocabulary.encode([word.lower(), word])
        # A whole piece with a capital proves nothing, since it may be the target's: "Man" begins "Mann".
        is_commoner = len(low) == 1 or len(low) < len(high)
        is_known = len(word) >= KNOWN_PIECE * (len(low) - 1)
        return word.lower() if is_commoner and is_known and len(word.lower()) == len(word) else word

    return _RAISED.sub(usual, text)


def label_as_word(text: str, vocabulary: Vocabulary, language: str | None) -> str:
    """A model takes a lone word with a capital for a name, if it knows the word whole only in lower case."""
    if not (label := _LABEL.fullmatch(text)) or base_language(language or "") in _RAISING_NOUNS:
        return text
    low, high = vocabulary.encode([label[1].lower(), label[1]])
    return text.lower() if len(low) == 1 < len(high) else text


def raised(text: str, language: str | None = None) -> str:
    """With the capital that starts a sentence. Georgian has none, and Dutch raises both letters of "ij"."""
    language = base_language(language or "")
    if language in ("tr", "az") and text.startswith("i"):
        return "İ" + text[1:]
    if language == "nl" and text.startswith("ij"):
        return "IJ" + text[2:]
    return text[:1].title() + text[1:]
