"""Text in the wrong language: a source that a model would only garble, and a translation that is none."""

import re
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache

import regex

from headwise.languages import LanguagePair, base_language, language_name, likely_subtags
from headwise.plurals import locale_of
from headwise.translating.dictionary import dictionary, dictionary_forms
from headwise.translating.glossary.words import forms
from headwise.translating.guards.text import width, words_in
from headwise.translating.identifier import identifier

# How many times likelier than the source language another must be. Text that is in the target language
# already is a common sight, so it needs less evidence.
ODDS_FOR_TARGET, ODDS_FOR_OTHER = 30, 200
ODDS_FOR_THIRD = 5  # of a translation in neither language, which the word lists must then confirm
ODDS_FOR_SHARED_WORD = 1.35  # a word that is likelier than this in the source language is not the target's
SHORTEST = 12  # letters; fewer say too little
_LONGEST_READ = 500  # characters; more change nothing but the time
_FEW_LANGUAGES = 3
_FEWEST_IN_STRETCH = 3  # copied words with no capital; two may be a term that the target has borrowed
_QUOTATION = re.compile('["“„«][^"“”„«»]{1,60}["”“»]')
_ENGLISH = re.compile(
    "the|they|were|would|which|and|of|you|your|with|that|this|these|are|from|not|it|be|been|has|have|for"
)
_IDENTIFIER_CODES = {"nb": "no", "fil": "tl"}
_MIXED_SCRIPTS = {"Hans": ["Han"], "Hant": ["Han"], "Jpan": ["Han", "Hira", "Kana"], "Kore": ["Hang", "Han"]}


def foreign(text: str, languages: LanguagePair) -> str | None:
    """A note, if the text is evidently not in the source language."""
    if not languages[0]:
        return None
    source, target = (_code(tag or "") for tag in languages)
    if text.isascii() and text.istitle():  # a name, such as "Liechtenstein", may look like any language
        return None
    words = words_in(text[:_LONGEST_READ].lower())
    if width("".join(words)) < SHORTEST or (source == "en" and _is_plainly_english(words)):
        return None
    best, _ = identifier().classify(text[:_LONGEST_READ])  # which is faster than ranking them all
    if best in (source, "zxx"):  # zxx is "no language"
        return None
    odds = dict(identifier().rank(text[:_LONGEST_READ]))
    if source in odds and odds[best] > odds[source] * (ODDS_FOR_TARGET if best == target else ODDS_FOR_OTHER):
        return (
            f"It seems to be in {language_name(best)}, not {language_name(source)}, so it was left as it is."
        )
    return None


def left_in_source_language(source: str, target: str, languages: LanguagePair) -> str | None:
    """A note, if the target copies words that should have been translated."""
    if languages[0] and languages[1] and base_language(languages[0]) == base_language(languages[1]):
        return None
    ours, theirs = words_in(source), words_in(target)
    if target.strip(" .") in _proper_names(languages[1]):
        return None
    if ours == theirs:
        looked_at, least_copied, opening = ours, 1.0, "It is a copy of the source"
    else:
        looked_at = tuple(filter(str.islower, ours))  # names have capitals, and are rightly copied
        least_copied, opening = max(3, 0.7 * len(looked_at)), "Most of its words are the source's"
    copied = [word for word in looked_at if word in theirs]
    if len(copied) < least_copied:
        return _copied_stretch(source, target, languages)
    if not (words := list(dict.fromkeys(word for word in copied if _needs_translating(word, languages)))):
        return None
    return f"{opening}, though {', '.join(f'“{word}”' for word in words[:3])} should have been translated."


def _copied_stretch(source: str, target: str, languages: LanguagePair) -> str | None:
    """A model may copy one clause and translate the next. A short quotation is often meant to stay."""
    ours, theirs = (words_in(_QUOTATION.sub("", text)) for text in (source, target))
    if sum(map(str.islower, set(ours).intersection(theirs))) < _FEWEST_IN_STRETCH:
        return None
    start, _, size = SequenceMatcher(None, ours, theirs, autojunk=False).find_longest_match()
    stretch = ours[start : start + size]
    plain = [word for word in stretch if word.islower()]
    if len(plain) < _FEWEST_IN_STRETCH:  # which spares most runs the word lists
        return None
    if sum(_needs_translating(word, languages) for word in plain) < _FEWEST_IN_STRETCH:
        return None
    return f"“{' '.join(stretch[:8])}” is copied from the source."


def off_target(source: str, target: str, languages: LanguagePair, offered: Collection[str]) -> str | None:
    """A note, if a model that writes the `offered` languages has answered in another than was asked for."""
    origin, wanted = languages
    if len(offered) < 2 or not (origin and wanted):
        return None
    if len(offered) > _FEW_LANGUAGES:
        return wrong_language(source, target, (origin, wanted))
    if len(words_in(target)) > 2:
        # Where the source's language is the only other one, a copy is flagged already.
        has_third = {*offered} - {origin, wanted}
        is_doubtful = has_third and identifier().classify(target[:_LONGEST_READ])[0] != _code(wanted)
        return wrong_language(source, target, (origin, wanted)) if is_doubtful else None
    # A word or two say too little to the identifier, but among a few languages the word lists can tell.
    words = [word for word in words_in(target) if word not in source]
    if not words or dictionary(wanted) is None:
        return None
    if any(dictionary_forms(word, wanted) for word in words):
        return None
    for rival in offered:
        if all(dictionary_forms(word, rival) for word in words):
            return f"It seems to be in {language_name(rival)}, not {language_name(wanted)}."
    return None


def wrong_language(source: str, target: str, languages: tuple[str, str]) -> str | None:
    """A note, if the target is evidently not in its language. A model that knows many may write any."""
    wanted, copied = languages[1], set(words_in(source))
    words = [word for word in words_in(target) if word not in copied]  # names say nothing of it
    if not words:
        return None
    script = (likely_subtags(wanted) or ("", "", ""))[1]
    letters = _letters_of(script)
    has_own_words = any(len(word) > 2 and not word.isupper() for word in words)
    if letters and has_own_words and not letters.search(target):
        return f"It is not in the script of {language_name(wanted)}."
    odds = dict(identifier().rank(target[:_LONGEST_READ]))
    if (own := odds.get(_code(wanted))) is None:
        return None
    usual = _code(languages[0]), "en"  # what a model falls back on
    for rival in dict.fromkeys([next(iter(odds)), *usual]):
        if rival == "zxx" or odds.get(rival, 0.0) <= own * (1 if rival in usual else ODDS_FOR_THIRD):
            continue
        if dictionary(wanted) and dictionary(rival):
            # Close languages and short texts fool the identifier, so the word lists must agree with it.
            known = [sum(bool(dictionary_forms(word, tag)) for word in words) for tag in (wanted, rival)]
            is_evident = known[1] > known[0] + (rival not in usual)
        else:
            is_long = width("".join(words)) >= SHORTEST
            is_evident = rival in usual and is_long and odds[rival] > ODDS_FOR_OTHER * own
        if is_evident:
            return f"It seems to be in {language_name(rival)}, not {language_name(wanted)}."
    return None


@cache
def _letters_of(script: str) -> regex.Pattern | None:
    try:
        return regex.compile("|".join(rf"\p{{{each}}}" for each in _MIXED_SCRIPTS.get(script, [script])))
    except regex.error:
        return None


@lru_cache(1 << 12)
def _needs_translating(word: str, languages: LanguagePair) -> bool:
    """False for an abbreviation, a name, and a word that both languages have, such as "Status"."""
    source, target = languages
    if word.isupper() or (word[1:] != word[1:].lower()) or width(word) < 2:
        return False
    if word in _proper_names(source) and target:
        return word not in _proper_names(target)
    if dictionary(source) is None:
        return True
    if not dictionary_forms(word, source):
        return not word.istitle() and not dictionary_forms(word, target)
    if word.istitle() and not dictionary_forms(word.lower(), source) and _code(source or "") != "de":
        return False  # listed only with a capital, which outside German makes it a name
    # The word lists are generous with loans, so a shared word must also decline and look like the target's.
    if not any(_declines(lemma, word, target) for lemma in dictionary_forms(word, target)):
        return True
    odds = dict(identifier().rank(f" {word} "))
    ours, theirs = (odds.get(_code(tag or ""), 0.0) for tag in languages)
    return ours > ODDS_FOR_SHARED_WORD * theirs


def _declines(lemma: str, word: str, language: str | None) -> bool:
    """Whether `word` is a noun or adjective that has the language's endings. "Status" needs none."""
    regular = forms(lemma, _code(language or ""))
    if word.lower() not in map(str.lower, regular):
        return False
    others = regular[1:]
    return (
        not others or lemma.endswith("s") or any(lemma in dictionary_forms(each, language) for each in others)
    )


@lru_cache(16)
def _proper_names(language: str | None) -> frozenset[str]:
    """Of countries, languages, months and days."""
    if (locale := locale_of(language)) is None:
        return frozenset()
    calendar = locale.months["format"]["wide"], locale.days["format"]["wide"]
    return frozenset(
        name for table in (locale.territories, locale.languages, *calendar) for name in table.values()
    )


def _is_plainly_english(words: Sequence[str]) -> bool:
    return 6 * sum(bool(_ENGLISH.fullmatch(word)) for word in words) >= len(words)


def _code(tag: str) -> str:
    language = base_language(tag)
    return _IDENTIFIER_CODES.get(language, language)
