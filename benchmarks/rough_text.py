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

from sacrebleu.metrics import BLEU

import headwise
from headwise.data.parts import language_of_file
from headwise.data.text import read_lines

Pair = tuple[str, str]

# A phrase that a name can stand for, and a word that a number can.
PERSON = {
    "de": (r"^An? (?:man|woman|boy|girl)\b", r"^Eine? (?:Mann|Frau|Junge|Mädchen)\b"),
    "vi": (r"\b(?:He|he|She|she)\b(?! ')", r"(?i)\b(?:anh|cô|ông|bà|cậu) (?:ấy|ta)\b"),
}
COUNT = {"de": (r"(?i)\btwo\b", r"(?i)\bzwei\b"), "vi": (r"(?i)\btwo\b", r"(?i)\bhai\b")}
NAMES = "Okonkwo", "Marguerite", "Takahashi", "Priyanka", "Fitzgerald", "Wojciech", "Ximena", "Bartholomew"
SCRIPTS = "Дмитрий", "Σοφία", "山田", "محمد", "Наталья", "김민준"
KEYBOARD = "qwertyuiop", "asdfghjkl", "zxcvbnm"
chance = random.Random(0)


def typo(source: str, target: str) -> Pair | None:
    """In one word of each line: a letter lost, two swapped, or a neighbouring key."""
    if not (words := list(re.finditer(r"[a-z]{4,}", source))):
        return None
    word = chance.choice(words)
    at = chance.randrange(word.start() + 1, word.end() - 1)
    row = next(row for row in KEYBOARD if source[at] in row)
    slips = source[at + 1], source[at + 1] + source[at], row[abs(row.index(source[at]) - 1)] + source[at + 1]
    return source[:at] + chance.choice(slips) + source[at + 2 :], target


def replacing(patterns: tuple[str, str], choose: Callable[[], str]) -> Callable[[str, str], Pair | None]:
    def version(*pair: str) -> Pair | None:
        if any(len(re.findall(pattern, text)) != 1 for pattern, text in zip(patterns, pair, strict=True)):
            return None
        word = choose()
        return re.sub(patterns[0], word, pair[0]), re.sub(patterns[1], word, pair[1])

    return version


def versions(language: str) -> dict[str, Callable[[str, str], Pair | None]]:
    return {
        "ALL CAPS": lambda source, target: (source.upper(), target),
        "Title Case": lambda source, target: (
            re.sub(r"(?<![\w'])\w", lambda m: m[0].upper(), source),
            target,
        ),
        "a typo": typo,
        "no final stop": lambda source, target: (source.rstrip(". "), target),
        "a name": replacing(PERSON[language], lambda: chance.choice(NAMES)),
        "another script": replacing(PERSON[language], lambda: chance.choice(SCRIPTS)),
        "a placeholder": replacing(PERSON[language], lambda: "{user}"),
        "a number": replacing(COUNT[language], lambda: str(chance.randrange(13, 999))),
    }


def bleu(translations: list[str], references: list[str]) -> float:
    """Final stops are left out of both, so that one version is not marked down for lacking them."""
    ours, theirs = ([text.casefold().rstrip(". ") for text in texts] for texts in (translations, references))
    return BLEU(force=True).corpus_score(ours, [theirs]).score


def report(name: str, pairs: list[Pair], language: str) -> None:
    translator = headwise.load(name, task="translation", threads=1)

    def translate(sources: list[str]) -> list[headwise.Translation]:
        return translator.translate(sources, source_lang="en", target_lang=language)

    clean, references = [each.text for each in translate([s for s, _ in pairs])], [t for _, t in pairs]
    print(f"\n{name}: clean {bleu(clean, references):.1f} on {len(pairs):,} lines")
    chance.seed(0)
    for label, version in versions(language).items():
        altered = {number: found for number, pair in enumerate(pairs) if (found := version(*pair))}
        results = translate([source for source, _ in altered.values()])
        score = bleu([each.text for each in results], [target for _, target in altered.values()])
        change = score - bleu([clean[n] for n in altered], [references[n] for n in altered])
        flagged = sum(bool(each.flags) for each in results) / len(results)
        print(f"  {label:16}{change:+6.1f}  on {len(altered):5,} lines, {flagged:4.0%} flagged")
    sources, joined, apart = (
        [f"{first} {second}" for first, second in zip(texts[::2], texts[1::2], strict=False)]
        for texts in ([source for source, _ in pairs], references, clean)
    )
    change = bleu([each.text for each in translate(sources)], joined) - bleu(apart, joined)
    print(f"  {'two in a line':16}{change:+6.1f}  on {len(sources):5,} lines")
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
