"""The flags, and the plainest signs of a failed translation: it is empty, loops, or has the wrong length."""

import re
from collections.abc import Sequence
from functools import lru_cache

import regex

FLAGS = {
    "empty": "the model wrote no translation, so the source was kept",
    "chatter": "a chat model seems to have answered the text, or added words of its own",
    "cut-off": "cut off at the length limit",
    "loop": "repeats itself more than the source does",
    "length": "much shorter or longer than the source, or longer than its file allows",
    "numbers": "a number, unit, currency or time is changed, missing or new",
    "omission": "part of the source seems to be missing",
    "unsure": "the model is out of its depth",
    "spelling": "needs a letter that the model cannot write",
    "language": "not in the source language, so it was left as it is",
    "untranslated": "left in the source language, or put into a wrong one",
    "placement": "the place of a placeholder or tag is a guess",
    "term": "a glossary term is not used, or may not fit",
    "near-match": "a chat model repeated the memory's translation of a similar text",
    "split": "translated in pieces, since it was too long or failed whole",
    "changed": "its source changed after a person had corrected it, so this is a new draft",
    "adopted": "an existing translation may not belong to this source",
}
# How much a retry should want to be rid of each
HARM = {
    "empty": 8,
    "chatter": 5,
    "cut-off": 4,
    "loop": 4,
    "untranslated": 3,
    "length": 3,
    "omission": 3,
    "numbers": 2,
    "placement": 2,
    "unsure": 1,
    "spelling": 0,  # another answer would only avoid the right word
}

_WORD = re.compile(r"[^\W\d_]+")
_STUTTER = re.compile(r"(\S{1,12}?)\1{4,}")
_MAY_BE_WIDE = re.compile("[\u3000-\U0010ffff]")
_DENSE = regex.compile(r"[\p{Han}\p{Hangul}]")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th")  # many languages write these as a mark, as in "1." and "1º"
_LONGEST_PHRASE = 12  # words


@lru_cache(64)  # most of the checks read the same two texts
def words_in(text: str) -> tuple[str, ...]:
    """Its runs of letters."""
    return tuple(_WORD.findall(text))


def faults(source: str, target: str) -> dict[str, str]:
    """The flags that a pair earns, each with a sentence for the reviewer."""
    ours, theirs = words_in(source), words_in(target)
    if source.strip() in _ORDINAL_ENDINGS and target.strip():
        return {}
    if not any(map(str.isalnum, target)):
        return {"empty": "The model wrote no words."}
    found = {
        "loop": _loop(source, target, ours, theirs),
        "length": _length(source, target) or _lost_repeats(ours, theirs),
    }
    return {flag: note for flag, note in found.items() if note}


def may_be_a_name(source: str) -> bool:
    """If so, a copy may well be right, and no other translation should replace it."""
    return not any(word.islower() for word in words_in(source))


def _loop(source: str, target: str, ours: Sequence[str], theirs: Sequence[str]) -> str | None:
    times, phrase = _longest_run([word.lower() for word in theirs])
    # Twice is grammar in "die die", but not for a whole phrase or the whole text.
    looks_bad = times > 2 or (times == 2 and (len(phrase) > 2 or 2 * len(phrase) == len(theirs)))
    if looks_bad and times > _longest_run([word.lower() for word in ours])[0]:
        return f"“{' '.join(phrase)}” comes {times} times in a row."
    stutter = _stutter(target)
    if stutter and not _stutter(source) and not stutter[0].isdigit():
        return f"“{stutter[1]}” comes {len(stutter[0]) // len(stutter[1])} times in a row."
    return None


def _stutter(text: str) -> re.Match[str] | None:
    """The pattern is slow, so it sees only the words in which enough characters come again."""
    suspects = [word for word in text.split() if len(word) > 4 and len(word) - len(set(word)) >= 4]
    return _STUTTER.search(" ".join(suspects))


def _longest_run(words: list[str]) -> tuple[int, list[str]]:
    """The phrase that follows itself most often."""
    best: tuple[int, list[str]] = 1, []
    if len(set(words)) == len(words):
        return best
    last: dict[str, int] = {}
    sizes = set()
    for place, word in enumerate(words):
        sizes.add(place - last.get(word, place))
        last[word] = place
    for size in sorted(sizes.intersection(range(1, _LONGEST_PHRASE + 1)), reverse=True):
        matched = 0
        for place in range(size, len(words)):
            matched = matched + 1 if words[place] == words[place - size] else 0
            if (times := 1 + matched // size) > best[0]:
                best = times, words[place + 1 - size : place + 1]
    return best


def _length(source: str, target: str) -> str | None:
    ours, theirs = max(width(source), 1), width(target)
    if theirs < 0.6 * ours - 8 or theirs > 1.8 * ours + 16:
        what = "missing" if theirs < ours else "invented"
        return f"The translation is {theirs / ours:.0%} of the source's length, so something may be {what}."
    return None


def width(text: str) -> float:
    """About the length that it would have in an alphabet."""
    if text.isascii() or not _MAY_BE_WIDE.search(text):
        return len(text)
    return len(text) + 1.8 * len(_DENSE.findall(text)) + 0.5 * len(_KANA.findall(text))


def _lost_repeats(ours: Sequence[str], theirs: Sequence[str]) -> str | None:
    """Models cannot count a phrase that the source repeats."""
    if len(set(ours)) > len(ours) - 4:
        return None
    times, phrase = _longest_run([word.lower() for word in ours])
    if times > 2 and (kept := _longest_run([word.lower() for word in theirs])[0]) < times:
        return f"The source has “{' '.join(phrase)}” {times} times in a row, and the translation {kept}."
    return None
