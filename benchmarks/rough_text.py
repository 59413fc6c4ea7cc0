"""How much BLEU a translator loses on versions of a test set that are like what people really send.

    python benchmarks/rough_text.py SOURCE REFERENCE MODEL... [--every N]

The source is English, and the reference German or Vietnamese. Lines go through the guards, as a user's would,
and BLEU ignores case. Each version's figure is its change from the clean text of the same lines. The versions
are made here, in other ways than training makes its own.
"""

import argparse
import random
import re
from collections.abc import Callable
from typing import NamedTuple

from sacrebleu.metrics import BLEU

import headwise
from headwise.data.parts import language_of_file
from headwise.data.text import read_lines


class Line(NamedTuple):
    source: str
    reference: str
    clean: str  # the translation of the unaltered source


Version = Callable[[Line], Line | None]

# A phrase that a name can stand for, and a word that a number can.
PERSON = {
    "de": (r"^An? (?:man|woman|boy|girl)\b", r"^Eine? (?:Mann|Frau|Junge|Mädchen)\b"),
    "vi": (r"\b(?:He|he|She|she)\b(?! ')", r"(?i)\b(?:anh|cô|ông|bà|cậu) (?:ấy|ta)\b"),
}
COUNT = {"de": (r"(?i)\btwo\b", r"(?i)\bzwei\b"), "vi": (r"(?i)\btwo\b", r"(?i)\bhai\b")}
NAMES = "Okonkwo", "Marguerite", "Takahashi", "Priyanka", "Fitzgerald", "Wojciech", "Ximena", "Bartholomew"
SCRIPTS = "Дмитрий", "Σοφία", "山田", "محمد", "Наталья", "김민준"
# An adjective, its usual German, and a term for it that captions hardly have.
TERMS = ("small", "klein", "zierlich"), ("large", "groß", "gewaltig"), ("young", "jung", "halbwüchsig")
KEYBOARD = "qwertyuiop", "asdfghjkl", "zxcvbnm"
chance = random.Random(0)


def respelling(change: Callable[[str], str | None]) -> Version:
    return lambda line: line._replace(source=source) if (source := change(line.source)) else None


def typo(source: str) -> str | None:
    """In one word of each line: a letter lost, two swapped, or a neighbouring key."""
    if not (words := list(re.finditer(r"[a-z]{4,}", source))):
        return None
    word = chance.choice(words)
    at = chance.randrange(word.start() + 1, word.end() - 1)
    row = next(row for row in KEYBOARD if source[at] in row)
    slips = source[at + 1], source[at + 1] + source[at], row[abs(row.index(source[at]) - 1)] + source[at + 1]
    return source[:at] + chance.choice(slips) + source[at + 2 :]


def replacing(patterns: tuple[str, str], choose: Callable[[], str]) -> Version:
    """The clean translation gets the word too, since BLEU moves with the number of easy tokens in a line."""

    def version(line: Line) -> Line | None:
        sides = list(zip((*patterns, patterns[1]), line, strict=True))
        if any(len(re.findall(pattern, text)) != 1 for pattern, text in sides):
            return None
        word = choose()
        return Line(*(re.sub(pattern, word, text) for pattern, text in sides))

    return version


def versions(language: str) -> dict[str, Version]:
    return {
        "ALL CAPS": respelling(str.upper),
        "Title Case": respelling(lambda source: re.sub(r"(?<![\w'])\w", lambda m: m[0].upper(), source)),
        "a typo": respelling(typo),
        "no final stop": respelling(lambda source: source.rstrip(". ")),
        "a name": replacing(PERSON[language], lambda: chance.choice(NAMES)),
        "another script": replacing(PERSON[language], lambda: chance.choice(SCRIPTS)),
        "a placeholder": replacing(PERSON[language], lambda: "{user}"),
        "a number": replacing(COUNT[language], lambda: str(chance.randrange(13, 999))),
    }


def bleu(translations: list[str], references: list[str]) -> float:
    """Final stops are left out of both, so that one version is not marked down for lacking them."""
    ours, theirs = ([text.casefold().rstrip(". ") for text in texts] for texts in (translations, references))
    return BLEU(force=True).corpus_score(ours, [theirs]).score


def endings(stem: str, text: str) -> list[str]:
    return re.findall(rf"\b{stem}(e[mnrs]?|)\b", text)


def report_inflection(translator: headwise.Translator, lines: list[Line]) -> None:
    """Does a glossary's term get the ending that the model gives its own word, and the reference has?"""
    right = []
    for word, usual, term in TERMS:
        chosen = [
            line
            for line in lines
            if line.source.split().count(word) == len(wanted := endings(usual, line.reference)) == 1
            and endings(usual, line.clean) == wanted
        ]
        results = translator.translate([line.source for line in chosen], glossary={word: term})
        right += [
            endings(term, result.text) == endings(usual, line.reference)
            for line, result in zip(chosen, results, strict=True)
        ]
    print(f"  a term's ending is right on {sum(right)} of {len(right)} lines")


def report(name: str, pairs: list[tuple[str, str]], language: str) -> None:
    translator = headwise.load(name, task="translation", threads=1)

    def translate(sources: list[str]) -> list[headwise.Translation]:
        return translator.translate(sources, source_lang="en", target_lang=language)

    clean, references = [each.text for each in translate([s for s, _ in pairs])], [t for _, t in pairs]
    print(f"\n{name}: clean {bleu(clean, references):.1f} on {len(pairs):,} lines")
    chance.seed(0)
    for label, version in versions(language).items():
        altered = [
            found for pair, text in zip(pairs, clean, strict=True) if (found := version(Line(*pair, text)))
        ]
        sources, wanted, unaltered = map(list, zip(*altered, strict=True))
        results = translate(sources)
        change = bleu([each.text for each in results], wanted) - bleu(unaltered, wanted)
        flagged = sum(bool(each.flags) for each in results) / len(results)
        print(f"  {label:16}{change:+6.1f}  on {len(altered):5,} lines, {flagged:4.0%} flagged")
    sources, joined, apart = (
        [f"{first} {second}" for first, second in zip(texts[::2], texts[1::2], strict=False)]
        for texts in ([source for source, _ in pairs], references, clean)
    )
    change = bleu([each.text for each in translate(sources)], joined) - bleu(apart, joined)
    print(f"  {'two in a line':16}{change:+6.1f}  on {len(sources):5,} lines")
    if language == "de":
        report_inflection(translator, [Line(*pair, text) for pair, text in zip(pairs, clean, strict=True)])
    words = ["dog", "Water", "children", "red", "Street", "music", "woman", "Book", "city", "running"]
    print("  single words    ", ", ".join(each.text for each in translate(words)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("reference")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    pairs = list(zip(read_lines(arguments.source), read_lines(arguments.reference), strict=True))
    for name in arguments.models:
        report(name, pairs[:: arguments.every], language_of_file(arguments.reference) or "de")


if __name__ == "__main__":
    main()
