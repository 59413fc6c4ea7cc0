"""Title Case as a model would have met its words. A small vocabulary cuts "Playing" into strange pieces."""

import regex

from headwise.data.vocabularies import Vocabulary

FEWEST_RAISED = 2  # words after the first
KNOWN_PIECE = 3  # letters for each cut; a word that is cut more finely may be a name
_RAISED = regex.compile(r"(?<=\w[^\w'’]+)\p{Lu}\p{Ll}*(?!\w)")
_LONG_AND_LOW = regex.compile(
    r"(?<![\w'’-])\p{Ll}{5}"
)  # a title leaves only short words, such as "with", low


def in_usual_case(text: str, vocabulary: Vocabulary) -> str:
    """Any other text is left as it is, and so is a word that the vocabulary knows better with its capital."""
    if _LONG_AND_LOW.search(text):
        return text
    raised = len(_RAISED.findall(text))
    if raised < FEWEST_RAISED or 2 * (raised + 1) <= len(text.split()):
        return text

    def usual(match: regex.Match) -> str:
        word = match[0]
        low, high = vocabulary.encode([word.lower(), word])
        # Commoner pieces were learnt earlier, and have lower ids.
        is_commoner = len(low) < len(high) or (len(low) == len(high) == 1 and low < high)
        is_known = len(word) >= KNOWN_PIECE * (len(low) - 1)
        return word.lower() if is_commoner and is_known and len(word.lower()) == len(word) else word

    return _RAISED.sub(usual, text)
