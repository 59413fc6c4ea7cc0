"""Finding the quantities in a text: each number, with its sign, its scale and its unit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple, TypeVar

from headwise.translating.guards.notation import Meanings, Names, Notation, folded, is_money, link_end

Value = TypeVar("Value")

_NUMBER = re.compile(
    r"(?P<clock>(?<!\d)\d\d?(?::| ?h ?|[時点點시] ?)[0-5]\d(?!\d))"
    r"|(?<![\w.,])\.\d+|(?:\d{1,3}(?: \d{3}(?!\d))+|\d+)(?:[.,'٫٬]\d+)*"
)
DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[^\W\d_]+")
_ADDRESS = re.compile(r"[12]?\d?\d(\.[12]?\d?\d){3}")  # of a computer, though it looks like billions
_GROUPED = {
    mark: re.compile(rf"(?!0)\d{{1,3}}([{mark} '٬]\d{{2,3}})*[{mark} '٬]\d{{3}}|\d*") for mark in ".,"
}
_HALF_OF_DAY = re.compile(r" ?([ap])(?:m|\. ?m\.?)(?!\w)")
_SIGN = re.compile(
    r"(?:(?<![^\s(\[=:;\"'“„«，。、])(?<![\d%] )[-−–+<>~]|[±≈≤≥] ?"
    r"|\b(?:minus|минус) |マイナス|零下)$"
)
_OR_MORE = re.compile(r"\+(?![\w+])")  # as in "18+"
_PERHAPS_MINUS = ("moins ", "menos ", "meno ", "negative ")  # "au moins 5" is "at least 5"
_SYMBOL_BEFORE = re.compile(r"(?:\b[a-z]{1,3})?[^\w\s.,:;()\[\]\"'/-] ?$|\b[a-z]{3} ?$")
# After a number these are more often ordinary words than the units that CLDR says they are.
_EVERYDAY_WORDS = re.compile("in|st|won|real|try|rand|an|ans|or|to|go|de|da|mi|se")


class Unit(NamedTuple):
    meanings: Meanings
    start: int
    end: int
    is_certain: bool  # False for a name such as "m" or "in", which may be no unit at all


@dataclass(eq=False)
class Quantity:
    start: int  # of the number alone
    end: int
    number: str  # as written, but `folded`
    values: set[Decimal]  # each that it may have. Something like a date or a version has none.
    is_standard: bool = True  # its separators are those of its language
    is_spelled: bool = False
    is_scaled: bool = False
    half_of_day: str = ""  # "a" or "p"
    sign: str = ""
    unit: Unit | None = None
    span: list[int] = field(default_factory=list)  # of the number with all that belongs to it

    @property
    def digit_groups(self) -> list[Decimal]:
        return list(map(Decimal, DIGITS.findall(self.number)))

    @property
    def meanings(self) -> Meanings:
        return self.unit.meanings if self.unit else frozenset()


class Reading:
    """The quantities in a text. Names that its own notation lacks are looked up in the `borrowed` ones."""

    def __init__(self, text: str, notation: Notation, *borrowed: Notation) -> None:
        self.text, self.folded, self.notation = text, folded(text), notation
        notations = dict.fromkeys((notation, *borrowed))
        self._units, self._scales = [each.units for each in notations], [each.scales for each in notations]
        self.hours = [
            hours for stem, ranges in notation.day_periods.items() if stem in self.folded for hours in ranges
        ]
        self.quantities = sorted([*self._in_digits(), *self._in_words()], key=lambda each: each.start)
        for quantity in self.quantities:
            self._add_surroundings(quantity)
        self._join_neighbours()

    def quote(self, quantity: Quantity, with_next_word: bool = False) -> str:
        start, end = quantity.span
        if (
            with_next_word
            and not quantity.unit
            and (word := _WORD.match(self.text, link_end(self.folded, end + 1)))
        ):
            end = word.end()
        return f"“{self.text[start:end].strip()}”"

    def may_have_sign(self, quantity: Quantity, sign: str) -> bool:
        return quantity.sign == sign or (
            sign == "-" and self.folded.endswith(_PERHAPS_MINUS, 0, quantity.span[0])
        )

    def mentions(self, meanings: Meanings) -> bool:
        """Whether the unit is named anywhere, even inside a word, as in "40-prozentig" and "10 to 15%"."""
        if any(not meanings.isdisjoint(each.meanings) for each in self.quantities):
            return True
        return any(
            (name[:-1] if len(name) > 4 else name) in self.folded
            for name, its_meanings in self._units[0].table.items()
            if not meanings.isdisjoint(its_meanings)
            and (len(name) > 2 or not name.isascii() or not name.isalpha())
        )

    def _in_digits(self) -> Iterator[Quantity]:
        for match in _NUMBER.finditer(self.folded) if DIGITS.search(self.folded) else ():
            if match["clock"]:  # as hours.minutes, which is how many languages write a time anyway
                values, is_standard = {Decimal(".".join(DIGITS.findall(match[0])))}, True
            else:
                values, is_standard = _values(match[0], self.notation)
            yield Quantity(*match.span(), match[0], values, is_standard)

    def _in_words(self) -> Iterator[Quantity]:
        done, words = 0, self.notation.number_words
        for match in _WORD.finditer(self.folded):
            start = match.start()
            if match[0] in words.first_words and start >= done and (found := words.at(self.folded, start)):
                value, done = found
                yield Quantity(start, done, self.folded[start:done], {Decimal(value)}, is_spelled=True)

    def _add_surroundings(self, quantity: Quantity) -> None:
        start, end = quantity.start, quantity.end
        quantity.unit = self._unit_before(start)
        if quantity.unit:
            start = quantity.unit.start
        for place in (quantity.start, start):  # "$-5" and "-$5"
            if sign := _SIGN.search(self.folded, max(place - 8, 0), place):
                quantity.sign = sign[0][0] if sign[0][0] in "+<>~±≈≤≥" else "-"
                start = min(start, sign.start())

        half = _HALF_OF_DAY.match(self.folded, end)
        is_german_am = half and self.text[end : half.end()] == " am" and self.notation.language != "en"
        if half and not is_german_am and quantity.values and max(quantity.values) < 13:
            quantity.half_of_day, end = half[1], half.end()
            quantity.values = {value % 12 + (12 if half[1] == "p" else 0) for value in quantity.values}
            quantity.values |= {value + 24 for value in quantity.values if value == 0}
            self.hours.append(range(12) if half[1] == "a" else range(12, 24))
        else:
            end = self._add_scale_and_unit(quantity)
        if _OR_MORE.match(self.folded, end):
            quantity.sign, end = "≥", end + 1
        quantity.span = [start, end]

    def _add_scale_and_unit(self, quantity: Quantity) -> int:
        """Gives the end of what was found."""
        end = quantity.end
        unit = self._unit_after(end)
        if scale := self._name_after(end, self._scales):
            power, start, scale_end = scale
            scaled = {value.scaleb(power) for value in quantity.values}
            if unit and unit.end > scale_end:  # "m/s" is no million
                pass
            elif not quantity.unit and (unit or (scale_end - start == 1 and self.folded[start].isascii())):
                quantity.values |= scaled  # "5m" may be metres, and "4K" a screen
                end = scale_end
            else:
                quantity.values, quantity.is_scaled, end = scaled, True, scale_end
                unit = self._unit_after(end + 1 if self.folded.startswith(". ", end) else end)
        if unit and (not quantity.unit or (is_money(unit.meanings) and unit.meanings < quantity.meanings)):
            quantity.unit, end = unit, unit.end if unit.is_certain else end
        return end

    def _unit_before(self, start: int) -> Unit | None:
        """A currency's symbol or code, or a per cent sign as Turkish puts it."""
        match = _SYMBOL_BEFORE.search(self.folded, max(start - 6, 0), start)
        if not match or self.folded[: match.start()].rstrip()[-1:].isdigit():
            return None
        name = match[0].rstrip()
        if name.isalpha() and not self.text[match.start() : start].isupper():
            return None
        for symbol in (name, name[-1]) if not name[-1].isalpha() else (name,):
            for names in self._units:
                meanings = names.table.get(symbol, frozenset())
                if is_money(meanings) or (meanings and match[0] == "%"):
                    return Unit(meanings, match.start(), match.start() + len(name), True)
        return None

    def _unit_after(self, end: int) -> Unit | None:
        if not (found := self._name_after(end, self._units)):
            return None
        meanings, start, end = found
        name = self.folded[start:end]
        if start > 0 and self.folded[start - 1] == " " and self.folded[end : end + 1].isdigit():
            return None  # in "5 $10 notes" the symbol belongs to the next number
        is_doubtful = _EVERYDAY_WORDS.fullmatch(name) or (
            len(name) == 1 and (name.islower() or name in "'\"′″")
        )
        return Unit(meanings, start, end, not is_doubtful)

    def _name_after(self, end: int, tables: list[Names[Value]]) -> tuple[Value, int, int] | None:
        start = end + 1 if self.folded[end : end + 1] in (" ", "-") else end
        best = None
        for place in dict.fromkeys((start, link_end(self.folded, start))):
            for names in tables:
                if (found := names.at(self.folded, place)) and (not best or found[1] > best[2]):
                    best = found[0], place, found[1]
        return best

    def _join_neighbours(self) -> None:
        """What one number says of another: "2 to 3 million", "7 to 9 pm", and "1万2000", which is one."""
        joined: list[Quantity] = []
        for quantity in self.quantities:
            before = joined[-1] if joined else None
            if before and before.is_scaled and before.span[1] == quantity.start and quantity.values:
                before.values = {value + min(quantity.values) for value in before.values}
                before.span[1], before.unit = quantity.span[1], quantity.unit
                continue
            if before and quantity.is_scaled and not before.is_scaled and quantity.span[0] - before.end < 7:
                power = self._name_after(quantity.end, self._scales)
                before.values |= {value.scaleb(power[0]) for value in before.values if power}
            if not quantity.half_of_day and not quantity.is_scaled:
                times = {value % 12 + half for value in quantity.values if value < 13 for half in (0, 12)}
                quantity.values |= {time for time in times if self._is_named_hour(int(time))}
            joined.append(quantity)
        self.quantities = joined

    def _is_named_hour(self, hour: int) -> bool:
        return any(hour + day in hours for hours in self.hours for day in (-24, 0, 24))


def _values(number: str, notation: Notation) -> tuple[set[Decimal], bool]:
    """What a number may mean, and whether it has the notation's own separators."""
    if number.isdigit():
        return {Decimal(number)}, True
    if _ADDRESS.fullmatch(number):
        return set(), True
    values = set()
    for mark in notation.decimal if notation.decimal in (".", ",") else ".,":
        whole, _, fraction = number.replace("٫", mark).partition(mark)
        if _GROUPED["," if mark == "." else "."].fullmatch(whole) and (not fraction or fraction.isdigit()):
            values.add(Decimal(f"{''.join(DIGITS.findall(whole))}.{fraction}"))
    if values:
        return values, not notation.group or set(number).isdisjoint(
            {".", ","} - {notation.decimal, notation.group}
        )
    # The other mark, as in a German "2.5", misleads nobody.
    return {Decimal(number.replace(",", "."))} if re.fullmatch(r"\d*[.,]\d+", number) else set(), False
