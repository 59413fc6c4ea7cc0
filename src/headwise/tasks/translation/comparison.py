"""A trained translator beside the model that it began as, or its teacher, and which of the two to keep.

The base model can always be had again, and the fine-tuned one cannot. So the fine-tuned one is kept unless
there is evidence against it: it scores significantly worse, or its training pairs are not translations.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeVar

from sacrebleu.metrics import CHRF

from headwise.data.corpus import Corpus
from headwise.data.staging.pairs import StagedCorpora
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.files import atomic
from headwise.languages import LanguagePair
from headwise.pretrained.own import write_own
from headwise.pretrained.stored import StoredModel
from headwise.tasks.translation.backend import open_translator
from headwise.tasks.translation.scoring import score
from headwise.training.run_folder import REJECTED, RunFolder

MOST_PAIRS = 500  # of each set
LEAST_HELD_OUT = 300  # pairs to ask of the split, for a test that can show a gain of two or three BLEU
ALIGNMENT_PAIRS = 100  # of the training pairs
LEAST_OWN_WINS = 0.65  # see `fits_own_references`. Chance gives 0.5, and real pairs about 0.95.
SIGNIFICANCE = 0.05
IN_DOMAIN = "in the domain"
_METRICS = {"bleu": "BLEU", "chrf": "chrF"}
_OTHER_REFERENCES = 8

Item = TypeVar("Item")
Pairs = list[tuple[str, str]]
Row = Mapping[str, Any]  # one set's scores, as training.json holds them


class PairSet(NamedTuple):
    name: str
    pairs: Pairs


def spread(items: Sequence[Item], most: int) -> list[Item]:
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def stage_for_comparison(
    stage: Callable[..., StagedCorpora], base: StoredModel, out: Path, goes_on: bool
) -> tuple[StagedCorpora, dict[str, int]]:
    """The pairs of a fine-tuning run in `out`, and how they are split, which is part of the run's identity.

    More are held out than usual, except of pairs that `base` was trained on: it has learnt the further ones,
    and the comparison would favour it. A run that has begun goes on with the split that it had.
    """
    begun, of_base = _request_in(out), _request_in(Path(base.name))
    split = _split_of(begun) if "from" in begun else {"least_held_out": LEAST_HELD_OUT}
    if of_base and (earlier := _split_of(of_base)) != split:
        staged = stage(**earlier)
        if goes_on or staged.report.fingerprint == of_base.get("data"):
            return staged, earlier
    return stage(**split), split


def _request_in(folder: Path) -> dict[str, Any]:
    try:
        return (RunFolder(folder).record() or {}).get("request", {})
    except HeadwiseError:  # another program's file of the same name
        return {}


def _split_of(request: Mapping[str, Any]) -> dict[str, int]:
    return {key: value for key, value in request.items() if key == "least_held_out"}


def general_sets(corpus: Corpus) -> list[PairSet]:
    """One set for each table, or pair of files."""
    sets: list[PairSet] = []
    for number, part in enumerate(corpus.parts, 1):
        pairs = [(source.strip(), target.strip()) for _, source, target in part.records()]
        if not (pairs := [pair for pair in pairs if all(pair)]):
            raise HeadwiseError(f"{part.path} has no pair with text on both sides. Give --general another.")
        name = f"on {PurePath(part.path).name}"
        if any(each.name == name for each in sets):
            name += f" ({number})"
        sets.append(PairSet(name, spread(pairs, MOST_PAIRS)))
    return sets


def compare(
    model: StoredModel,
    rival: StoredModel,
    sets: list[PairSet],
    languages: LanguagePair,
    runtime: Runtime,
    training_pairs: Pairs,
) -> list[Row]:
    """Score both as `headwise evaluate --against` would. `training_pairs` are a sample of those learnt."""
    ours = _translations(model, [each.pairs for each in sets], languages, runtime)
    *theirs, of_training = _translations(
        rival, [*(each.pairs for each in sets), training_pairs], languages, runtime
    )
    rows: list[Row] = []
    for (name, pairs), own, other in zip(sets, ours, theirs, strict=True):
        scores = dataclasses.asdict(score(own, [target for _, target in pairs], languages[1], against=other))
        row = {"name": name, "pairs": len(pairs)} | {key: scores[key] for key in (*_METRICS, "against")}
        if name == IN_DOMAIN:
            # Misaligned pairs teach a model to write typical targets whatever it reads, and on such pairs
            # that can outscore translating. Either model can show that the pairs are aligned: the base on the
            # training pairs, or, in a domain that is beyond the base, the new one by a real gain.
            row["aligned"] = fits_own_references(of_training, training_pairs) or (
                outcome(row) == "better" and fits_own_references(own, pairs)
            )
        rows.append(row)
    return rows


def fits_own_references(translations: list[str], pairs: Pairs) -> bool:
    """Whether a translation usually has a higher chrF against its own reference than against another's."""
    chrf, count, wins = CHRF(), len(pairs), []
    for index, translation in enumerate(translations):
        references = (pairs[(index + shift) % count][1] for shift in range(min(count, _OTHER_REFERENCES + 1)))
        own, *others = (chrf.sentence_score(translation, [reference]).score for reference in references)
        wins += [0.5 if own == other else float(own > other) for other in others]
    return sum(wins) >= LEAST_OWN_WINS * len(wins)


def _translations(
    model: StoredModel, sets: list[Pairs], languages: LanguagePair, runtime: Runtime
) -> list[list[str]]:
    translator = open_translator(model, runtime)
    source_lang, target_lang = languages if model.languages.routes else (None, None)

    def translate(pairs: Pairs) -> list[str]:
        sources = [source for source, _ in pairs]
        results = translator.translate(sources, source_lang=source_lang, target_lang=target_lang)
        return [result.text for result in results]

    return list(map(translate, sets))


def outcome(row: Row) -> str:
    """By the metrics whose difference is significant."""
    rival = row["against"]
    gains = [row[key] - rival[key] for key in _METRICS if rival[f"{key}_p_value"] < SIGNIFICANCE]
    if not gains:
        return "within noise"
    return "better" if min(gains) > 0 else "worse" if max(gains) < 0 else "mixed"


def objection(row: Row) -> str | None:
    """Why a fine-tuned model with these scores in the domain should not replace its base."""
    if not row.get("aligned", True):
        return "the targets fit other sources as well as their own (are the pairs aligned?)"
    return f"it is better {IN_DOMAIN}" if outcome(row) == "worse" else None


def restore_base(out: Path, tuned: StoredModel, base: StoredModel) -> None:
    """Put `base` in `out`, and the fine-tuned model that is there now in a folder within it."""
    with atomic(out / REJECTED) as partial:
        partial.mkdir()
        write_own(partial, tuned)
    write_own(out, base)


def describe(comparison: Mapping[str, Any]) -> dict[str, str]:
    """In words, for the end of a run, the card and `headwise info`."""
    rows = comparison["sets"]
    words = {"compared": "the teacher → this student" if comparison["kept"] is None else "before → after"}
    for row in rows:
        rival = row["against"]
        changes = ", ".join(
            f"{name} {rival[key]:.1f} → {row[key]:.1f} ({_chance(rival[f'{key}_p_value'])})"
            for key, name in _METRICS.items()
        )
        words[row["name"]] = f"{changes} on {row['pairs']:,} pairs: {outcome(row)}"
    if comparison["kept"] == "tuned":
        doubts = [f"it is worse {row['name']}" for row in rows if outcome(row) == "worse"]
        if outcome(rows[0]) in ("within noise", "mixed"):
            doubts.insert(0, f"{rows[0]['pairs']:,} pairs cannot tell whether it is the better one")
        words["kept"] = "the new model" + (f", though {', and '.join(doubts)}" if doubts else "")
    elif comparison["kept"] == "base":
        words["kept"] = f"THE BASE MODEL, since {objection(rows[0]) or 'no gain was shown'}"
        if comparison["set_aside"]:
            words["kept"] += f"; the new model is in {REJECTED}/"
    return words


def _chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
