"""How a language writes numbers, units, money and times of day, from Unicode's CLDR."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Generic, TypeAlias, TypeVar

import regex
from babel import Locale
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from headwise.plurals import locale_of
from headwise.translating.guards.text import words_in

# What a name may stand for: "pounds" is GBP or mass-pound. Two names agree if they share a meaning.
Meanings: TypeAlias = frozenset[str]
Value = TypeVar("Value")

# The rest of CLDR's units and currencies are rare, and many have names that are everyday words.
_UNITS = re.compile(
    r"(length|area|volume)-(square-|cubic-|kilo|centi|milli|micro|nano)*(meter|liter|mile|yard|foot|inch)"
    r"|length-nautical-mile|area-(hectare|acre)|mass-((kilo|milli|micro)?gram|tonne|ton|stone|pound|ounce)"
    r"|volume-(gallon|quart|pint|cup|fluid-ounce|tablespoon|teaspoon|barrel)|speed-(.*-per-.*|knot)"
    r"|duration-(century|decade|year|month|week|day|hour|minute|(milli|micro|nano)?second)"
    r"|(digital|frequency|power)-.*|energy-(kilo)?(calorie|joule|watt-hour)|electric-(volt|(milli)?ampere)"
    r"|temperature-(celsius|fahrenheit|generic)|angle-degree|concentr-per(cent|mille)|graphics-pixel"
)
_CURRENCIES = (
    "USD CAD AUD NZD HKD SGD TWD MXN ARS CLP COP PHP EUR GBP EGP CHF JPY CNY KRW INR PKR IDR RUB UAH PLN CZK "
    "HUF RON SEK NOK DKK TRY ILS BRL ZAR NGN THB VND"
)
# People do not keep these apart.
_SAME_UNIT = {
    "mass-ton": {"mass-tonne"},
    "temperature-generic": {"degree", "temperature-celsius"},
    "angle-degree": {"degree", "temperature-celsius"},
}
# What people write, and CLDR does not list
_OTHER_UNIT_NAMES = {
    "en": {"mass-pound": "lbs", "mass-kilogram": "kilo kilos", "speed-kilometer-per-hour": "kph"},
    "de": {"mass-kilogram": "kilo", "speed-kilometer-per-hour": "stundenkilometer kmh"},
    "fr": {"mass-kilogram": "kilo", "length-mile": "mille milles"},
}
_OTHER_SCALES = {"en": {"m": 6, "mn": 6, "mln": 6, "bn": 9, "tn": 12, "k": 3, "lakh": 5, "crore": 7}}
_MEASURE = re.compile("length|area|volume|mass")
_LINK = re.compile(r"(?:de|di|of|von) |d['’]")  # as in "3 millions de dollars" and "40 de acri"
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=Complex_Context}]")
_LONGEST_NAME = 36  # characters
_SPELLED = (*range(101), *range(200, 1000, 100))  # the numbers that are looked for as words
_MOST_SPELLED = 10**12
_PURPOSES = FormatPurpose.CARDINAL, FormatPurpose.ORDINAL


class Names(Generic[Value]):
    """A table of names, which are found in running text whatever their case and a short ending."""

    def __init__(self, table: dict[str, Value], longest_ending: int) -> None:
        self.table, self._longest_ending = table, longest_ending
        self.first_words = {re.split("[ '-]", name)[0] for name in table}
        self._beginnings = {name[:size] for name in table for size in range(1, len(name) + 1)}

    def at(self, text: str, start: int) -> tuple[Value, int] | None:
        """The longest name that starts here, and where it ends. `text` must be `folded`."""
        found = None
        for end in range(start + 1, min(start + _LONGEST_NAME, len(text)) + 1):
            name = text[start:end]
            if name not in self._beginnings:
                break
            if name in self.table:
                word_end = end
                while _is_spaced_letter(name[-1]) and _is_spaced_letter(text[word_end : word_end + 1]):
                    word_end += 1
                if word_end - end <= (self._longest_ending if len(name) > 3 else 0):
                    found = self.table[name], word_end
        return found


class Notation:
    """That of one language. With no language, only English names are known, and no separators."""

    def __init__(self, locale: Locale | None) -> None:
        self._locale = locale or Locale("en")
        self.language = self._locale.language
        symbols = locale.number_symbols["latn"] if locale else {}
        self.decimal: str | None = symbols.get("decimal")
        self.group: str | None = symbols.get("group")
        self.has_24_hours = "H" in self._locale.time_formats["short"].pattern
        self._spelled = lru_cache(1024)(self._spell)
        self._longest_ending = 0 if self.language == "en" else 2

    @cached_property
    def units(self) -> Names[Meanings]:
        """Units of measure and currencies."""
        table: dict[str, set[str]] = defaultdict(set)
        locales = [self._locale, Locale("en", "GB")] if self.language == "en" else [self._locale]
        for locale in locales:
            for name, meaning in (*_unit_names(locale), *_currency_names(locale)):
                table[folded(name)] |= _SAME_UNIT.get(meaning, {meaning})
        for meaning, names in _OTHER_UNIT_NAMES.get(self.language, {}).items():
            for name in names.split():
                table[name].add(meaning)
        return Names({name: frozenset(each) for name, each in table.items() if name}, self._longest_ending)

    def measures_in(self, text: str) -> dict[str, Meanings]:
        """Its words that name a currency or a unit of size or weight, wherever they stand."""
        measures = self._measures
        if measures.keys().isdisjoint(words_in(folded(text))):
            return {}
        words = (word for word in words_in(text) if len(word) > 2)
        return {word: measures[name] for word in words if (name := folded(word)) in measures}

    @cached_property
    def _measures(self) -> dict[str, Meanings]:
        table = self.units.table
        return {name: each for name, each in table.items() if is_money(each) or _MEASURE.match(min(each))}

    @cached_property
    def scales(self) -> Names[int]:
        """Words such as "million", each with its power of ten."""
        table = {}
        for formats in self._locale.compact_decimal_formats.values():
            for patterns in formats.values():
                for least, pattern in patterns.items():
                    name = without_link(folded(re.sub("[0']", "", pattern.pattern)).strip()).rstrip(".")
                    if name and "0" in pattern.pattern:
                        table[name] = len(least) - pattern.pattern.count("0")
        return Names(table | _OTHER_SCALES.get(self.language, {}), self._longest_ending)

    @cached_property
    def number_words(self) -> Names[int]:
        words = {
            word: number for number in _SPELLED for word in self._spelled(number, FormatPurpose.CARDINAL)
        }
        return Names(words | {word.replace("-", " "): number for word, number in words.items()}, 0)

    @cached_property
    def day_periods(self) -> dict[str, list[range]]:
        """The stems of words such as "evening", each with the hours that it may mean. They may pass 24."""
        hours = {"am": [range(12)], "pm": [range(12, 24)]}
        for period, rules in self._locale.day_period_rules.get(None, {}).items():
            for rule in rules:
                start, end = (rule.get(edge, rule.get("at")) // 3600 for edge in ("from", "before"))
                # People stretch these words by an hour or two.
                hours[period] = [range(start - 2, end + 2 if end >= start else end + 26)]
        periods: dict[str, list[range]] = defaultdict(list)
        for width in ("wide", "abbreviated"):
            for period, name in self._locale.day_periods["format"][width].items():
                stem = re.split("[ ']", folded(name))[-1].removesuffix("s")
                if period in hours and (len(stem) > 2 or not stem.isascii()):
                    periods[stem] += hours[period]
        return periods

    def spells(self, value: Decimal, text: str) -> bool:
        """Whether a word of the `folded` text starts with the number: "third", "dreijährig", or "March"."""
        if value >= _MOST_SPELLED or value != int(value):
            return False
        words = {word for purpose in _PURPOSES for word in self._spelled(int(value), purpose)}
        for context in ("format", "stand-alone") if 1 <= value <= 12 else ():
            words.add(folded(self._locale.months[context]["wide"][int(value)]))
        return any(
            not (_is_spaced_letter(word[0]) and _is_spaced_letter(text[: match.start()][-1:]))
            for word in filter(None, words)
            for match in re.finditer(re.escape(word), text)
        )

    def _spell(self, number: int, purpose: FormatPurpose) -> list[str]:
        if self._speller:
            with suppress(RbnfError, ValueError):  # a language may have no rules for ordinals, say
                return list(
                    map(folded, self._speller.format_number(number, purpose).text_by_ruleset.values())
                )
        return []

    @cached_property
    def _speller(self) -> RbnfEngine | None:
        is_known = self.language in RbnfEngine.get_supported_languages()
        return RbnfEngine.for_language(self.language) if is_known else None


@lru_cache(64)
def notation_of(language: str | None) -> Notation:
    return Notation(locale_of(language) if language else None)


_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1) if chr(code) != ","}
_ALIKE = str.maketrans("\xa0\u202f\u2009’‐‑∶şţ", "   '--:șț") | _FULL_WIDTH


def folded(text: str) -> str:
    """In lower case, with one spelling for characters that look alike. Its length is unchanged."""
    return text.lower() if text.isascii() else text.replace("İ", "i").lower().translate(_ALIKE)


def without_link(text: str) -> str:
    return text[link_end(text, 0) :]


def link_end(text: str, start: int) -> int:
    link = _LINK.match(text, start)
    return link.end() if link else start


def is_money(meanings: Meanings) -> bool:
    return any(map(str.isupper, meanings))


@lru_cache(4096)
def _is_spaced_letter(character: str) -> bool:
    return character.isalpha() and not _UNSPACED.match(character)


def _unit_names(locale: Locale) -> Iterator[tuple[str, str]]:
    # Babel can format a unit, but has no public way to list the names of one in all its plural forms.
    for unit, widths in locale._data["unit_patterns"].items():
        if _UNITS.fullmatch(unit):
            for patterns in widths.values():
                for form, pattern in patterns.items():
                    if form != "per" and pattern.startswith("{0}"):
                        yield without_link(folded(pattern[3:]).strip()).rstrip("."), unit


def _currency_names(locale: Locale) -> Iterator[tuple[str, str]]:
    """Whole names, codes and symbols; and the noun alone, which stands for every currency that has it."""
    english = Locale("en")
    names = {code: _names_of_currency(locale, code) for code in _CURRENCIES.split()}
    # The names of two dollars show on which side of its adjective the language puts the noun.
    canadian, australian = (folded(locale.currencies.get(code, "")) for code in ("CAD", "AUD"))
    is_noun_first = canadian[:3] == australian[:3]
    endings = (canadian[-size:] for size in range(1, len(canadian)) if " " not in canadian)
    unspaced_dollar = max(takewhile(australian.endswith, endings), key=len, default="")
    families = defaultdict(list)
    for code in names:
        families[english.currencies[code].split()[-1]].append(code)
    for family, codes in families.items():
        # "New" comes first even where other adjectives follow.
        plain = [code for code in codes if not (is_noun_first and "New" in english.currencies[code])]
        nouns = {re.split("[ -]", name)[0 if is_noun_first else -1] for code in plain for name in names[code]}
        nouns |= {"Dollar": {"$", unspaced_dollar.strip("-・")}, "Peso": {"$"}, "Yuan": {"¥"}}.get(
            family, set()
        )
        for code in codes:
            symbols = {each.currency_symbols.get(code, code) for each in (locale, english)}
            yield from ((name, code) for name in (code, *symbols, *names[code], *nouns))
    yield from {"us$": "USD", "c$": "CAD", "au$": "AUD", "s$": "SGD"}.items()


def _names_of_currency(locale: Locale, code: str) -> set[str]:
    plurals = locale._data["currency_names_plural"].get(code, {})
    return set(map(folded, (locale.currencies.get(code, code), *plurals.values())))
