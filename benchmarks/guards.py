"""What the guards catch, what they miss, and what they cost in speed and BLEU.

python benchmarks/guards.py [omissions] [captions] [news] [speeches] [speed] [--captions MODEL] [--tuning]

The guards were tuned on newstest2013, Multi30k's validation set and half of the documents that people
labelled; `--tuning` shows those. By default it reports on newstest2014, test2016 and the other half.
"""

import argparse
import csv
import json
import random
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import sacrebleu

import headwise
from headwise.data.text import read_lines
from headwise.documents.inline import prose
from headwise.documents.sentences import sentences
from headwise.documents.stand_ins import show
from headwise.translating.guards.checks import check
from headwise.translating.guards.omission import Draft, is_suspect, omission, parts

CHUNK = 250
EN_DE = "en", "de"
Pair = tuple[str, str]


def share(name: str, hits: Iterable[object]) -> str:
    found = list(map(bool, hits))
    return f"{name}: {sum(found)} of {len(found)}, {np.mean(found):.1%}"


class Data:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args

    def lines(self, name: str) -> list[str]:
        return list(read_lines(str(self.args.data / name)))[:: self.args.every]

    def news(self, side: str) -> list[str]:
        return self.lines(f"wmt-newstest/newstest{2013 if self.args.tuning else 2014}.en-de.{side}")

    def captions(self) -> list[str]:
        return self.lines(f"multi30k/{'val' if self.args.tuning else 'test2016'}.en.gz")

    def labelled(self, name: str) -> list[dict[str, str]]:
        lines = read_lines(str(self.args.data / "translation-errors" / f"{name}.en-de.tsv.gz"))
        rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [row for row in rows if zlib.crc32(row["doc"].encode()) % 2 == self.args.tuning]


class OmissionCheck:
    """The pipeline's check, on translations that others made. The model only drafts the suspects' parts."""

    def __init__(self, translator: headwise.Translator) -> None:
        self.backend, self.options = translator.backend, translator.options(*EN_DE, beam=1)
        self.drafts: dict[str, Draft] = {}

    def __call__(self, pairs: Sequence[Pair], drafts: bool = True) -> list[bool]:
        """The pipeline checks a sentence at a time, so a paragraph's are paired up where they can be."""
        groups = [[pair, *sentence_pairs(*pair)] for pair in pairs]
        distinct = list(dict.fromkeys(pair for group in groups for pair in group))
        notes = dict(zip(distinct, self.notes(distinct, drafts), strict=True))
        return [any(map(notes.get, group)) for group in groups]

    def notes(self, pairs: Sequence[Pair], drafts: bool) -> list[str | None]:
        wanted = [parts(pair[0]) if drafts and is_suspect(*pair, EN_DE) else [] for pair in pairs]
        new = sorted({text for own in wanted for text in own} - self.drafts.keys())
        for text, (best, *_) in zip(new, self.backend.translate(new, self.options), strict=True):
            self.drafts[text] = Draft(text, best.line)
        return [
            omission(*pair, EN_DE, [self.drafts[text] for text in own])
            for pair, own in zip(pairs, wanted, strict=True)
        ]

    def report(self, name: str, pairs: Sequence[Pair]) -> None:
        print(f"{share(name, self(pairs))}; {share('with no drafts', self(pairs, drafts=False))}")


def split(text: str, language: str) -> list[str]:
    return [prose(part.content) for part in sentences((text,), language) if part.is_prose]


def sentence_pairs(source: str, target: str) -> list[Pair]:
    ours, theirs = split(source, "en"), split(target, "de")
    return list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else []


def without_a_sentence(text: str, rng: random.Random) -> str | None:
    found = split(text, "de")
    if len(found) < 2:
        return None
    del found[rng.randrange(len(found))]
    return " ".join(found)


def without_a_clause(text: str, rng: random.Random) -> str | None:
    """One of five words or more. The rest is given its capital and its full stop."""
    found = re.split("(?<=[,;:]) ", text)
    long = [index for index, clause in enumerate(found) if len(clause.split()) >= 5]
    if len(found) < 2 or not long:
        return None
    del found[rng.choice(long)]
    return re.sub("[,;:]$", ".", re.sub("^.", lambda first: first[0].upper(), " ".join(found)))


def omissions(translator: headwise.Translator, data: Data) -> None:
    checker, rng = OmissionCheck(translator), random.Random(0)
    paragraphs, talks = data.labelled("mqm-wmt23"), data.labelled("mqm-ted")

    def pairs_of(rows: Iterable[dict[str, str]]) -> list[Pair]:
        return [(row["source"], row["translation"]) for row in rows]

    def damaged(pairs: Iterable[Pair], damage) -> list[Pair]:
        return [(source, worse) for source, target in pairs if (worse := damage(target, rng))]

    whole = pairs_of(row for row in paragraphs if row["omission"] == "0")
    checker.report("A sentence deleted, mqm-wmt23", damaged(whole, without_a_sentence))
    good = list(dict.fromkeys(pairs_of(row for row in talks if row["errors"] == "[]")))
    references = list(zip(data.news("en"), data.news("de"), strict=True))
    for name, pairs in (("faultless rows of mqm-ted", good), ("people's translations of news", references)):
        checker.report(f"A clause deleted, {name}", damaged(pairs, without_a_clause))
        checker.report("  nothing deleted", pairs)
    for raters, name in ((1, "any rater"), (2, "most raters")):
        marked = pairs_of(row for row in paragraphs if int(row["omission_major"]) >= raters)
        checker.report(f"Major omissions in mqm-wmt23, marked by {name}", marked)
    checker.report("  rows with no omission", whole)
    checker.report("  rows with no mark at all", pairs_of(row for row in paragraphs if row["errors"] == "[]"))

    # What no guard can see: a fluent translation that says something else.
    pairs = pairs_of(talks)
    passed = [
        not (flagged or check(show((source,)), target, EN_DE, translator.backend)[1])
        for (source, target), flagged in zip(pairs, checker(pairs), strict=True)
    ]
    wrong = [
        any(mark[1:3] == ["Accuracy/Mistranslation", "Major"] for mark in json.loads(row["errors"]))
        for row in talks
    ]
    print(share("Major mistranslations in mqm-ted that pass", np.compress(wrong, passed)))
    print(share("Rows that pass and have one", np.compress(passed, wrong)))


def captions(translator: headwise.Translator, data: Data) -> None:
    for name, lines in (("news", data.news("en")), ("captions", data.captions())):
        results = translator.translate(lines)
        print(share(f"A captions model on {name}", (each.flags for each in results)), count_flags(results))


def news(translator: headwise.Translator, data: Data, show: bool) -> None:
    sources, references = data.news("en"), data.news("de")
    bare, guarded = (translator.translate(sources, target_lang="de", raw=raw) for raw in (True, False))
    print(f"bare: {scores(bare, references)}; guarded: {scores(guarded, references)}")
    report_flags("News into de", guarded, references)
    for source, before, after in zip(sources, bare, guarded, strict=True):
        if show and after.flags:
            print(f"\n{source}\n{before.text}\n{after.text}\n{after.notes}")
    for language in ("fr", "ro"):  # which have no references here
        report_flags(f"News into {language}", translator.translate(sources, target_lang=language))


def speeches(translator: headwise.Translator, data: Data) -> None:
    """They stand in for news where French needs references."""
    sources, references = (data.lines(f"europarl-en-fr/train.{side}.gz")[-1000:] for side in ("en", "fr"))
    report_flags("Europarl into fr", translator.translate(sources, target_lang="fr"), references)


def scores(results: Sequence[headwise.Translation], references: Sequence[str]) -> str:
    texts = [each.text for each in results]
    bleu, chrf = sacrebleu.corpus_bleu(texts, [references]), sacrebleu.corpus_chrf(texts, [references])
    return f"BLEU {bleu.score:.2f}, chrF {chrf.score:.2f}"


def report_flags(name: str, results: Sequence[headwise.Translation], references: Sequence[str] = ()) -> None:
    print(share(f"{name}, flagged", (each.flags for each in results)), count_flags(results))
    is_flagged = np.array([bool(each.flags) for each in results])
    if not references or not is_flagged.any():
        return
    for label, chosen in (("these", is_flagged), ("the others", ~is_flagged)):
        print(f"  {label}: {scores(list(compress(results, chosen)), list(compress(references, chosen)))}")
    pairs = zip(results, references, strict=True)
    each = np.array([sacrebleu.sentence_chrf(result.text, [reference]).score for result, reference in pairs])
    rng = np.random.default_rng(0)
    means = [rng.choice(each, is_flagged.sum(), replace=False).mean() for _ in range(9999)]
    p_value = (1 + np.sum(means <= each[is_flagged].mean())) / 10_000
    print(f"  the chance that as many lines, taken at random, have so low a mean chrF: {p_value:.4f}")


def speed(translator: headwise.Translator, data: Data, args: argparse.Namespace) -> None:
    """The bare model and the guarded one take turns on the same chunks, since a shared machine drifts."""
    sources = list(read_lines(args.sources)) if args.sources else data.news("en")
    translate = partial(translator.translate, target_lang="de", beam=args.beam)
    clock = time.process_time if args.threads == 1 else time.perf_counter
    translate([*sources[:20], "A <b>warm</b> start für %s in Austria."])
    seconds = {True: 0.0, False: 0.0}
    for number, start in enumerate(range(0, len(sources), CHUNK)):
        times: dict[bool, list[float]] = {True: [], False: []}
        for turn in range(number, number + args.rounds):
            for raw in (True, False) if turn % 2 else (False, True):
                began = clock()
                translate(sources[start : start + CHUNK], raw=raw)
                times[raw].append(clock() - began)
        for raw in seconds:
            seconds[raw] += np.median(times[raw])
    print(f"bare: {len(sources) / seconds[True]:.1f} lines/s; guarded: {len(sources) / seconds[False]:.1f}")
    extra = seconds[False] - seconds[True]
    print(
        f"The guards add {extra / len(sources) * 1e6:.0f} µs to a line, with their retries. That is "
        f"{extra / seconds[True]:.1%} more time (target 15%), or {extra / seconds[False]:.1%} of throughput."
    )


def count_flags(results: Iterable[headwise.Translation]) -> dict[str, int]:
    return dict(Counter(flag for result in results for flag in result.flags).most_common())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["omissions", "captions", "news", "speeches", "speed"])
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--captions", metavar="MODEL", help="a model that was trained on Multi30k")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--every", type=int, default=1, help="use every Nth line of news and captions")
    parser.add_argument("--threads", type=int, help="with 1, time is CPU time")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sources", help="English lines for `speed`, in place of the news")
    parser.add_argument("--beam", type=int, help="for `speed`")
    parser.add_argument("--show", action="store_true", help="print the news that was flagged")
    args = parser.parse_args()
    data = Data(args)
    translator = headwise.load(args.model, threads=args.threads)
    if "omissions" in args.parts:
        omissions(translator, data)
    if "captions" in args.parts and args.captions:
        captions(headwise.load(args.captions, threads=args.threads), data)
    if "news" in args.parts:
        news(translator, data, args.show)
    if "speeches" in args.parts:
        speeches(translator, data)
    if "speed" in args.parts:
        speed(translator, data, args)


if __name__ == "__main__":
    main()
