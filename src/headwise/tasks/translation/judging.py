"""The last word on a trained translator: whether it beats its base, and how much doubt is usual for it."""

from dataclasses import replace
from typing import Any

from headwise.documents.stand_ins import as_shown
from headwise.engine.hardware import Runtime
from headwise.files import remove
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import write_description
from headwise.tasks.task import Request, Say, fingerprint
from headwise.tasks.translation import comparison, letters
from headwise.tasks.translation.backend import open_translator
from headwise.tasks.translation.comparison import IN_DOMAIN, PairSet
from headwise.tasks.translation.course import offers
from headwise.tasks.translation.material import Material
from headwise.training.run_folder import REJECTED
from headwise.translating.guards import unsure

DOUBT_SENTENCES = 300


def set_doubt_limit(request: Request, material: Material, runtime: Runtime) -> None:
    """Store how much doubt is usual in its hardest direction, so that it can tell when it has more."""
    model, limits = open_model(request.out), []
    translator = None
    for number, direction in enumerate(material.course.directions):
        pairs = comparison.spread(material.valid_pairs(number), DOUBT_SENTENCES)
        if len(sources := [as_shown(*pair)[0] for pair in pairs]) >= unsure.FEWEST_SAMPLES:
            translator = translator or open_translator(model, runtime)
            found = translator.backend.translate(sources, translator.options(*direction))
            limits.append(
                unsure.limit_from(unsure.doubts(translator.backend, sources, [best for best, *_ in found]))
            )
    if limits and request.tuned:
        # It still knows much that its narrow validation data does not show.
        limits.append(request.tuned.doubt_limit or unsure.DEFAULT_LIMIT)
    if limits:
        write_description(request.out, replace(model, doubt_limit=round(max(limits), 3)))


def compare(
    request: Request, material: Material, general: list[PairSet], runtime: Runtime, say: Say
) -> dict[str, Any]:
    """Score it against its base or its teacher, and put the base back if that is always the better."""
    base, out, directions = request.base, request.out, material.course.directions
    if (other := base or request.teacher) is None:
        return {}
    sets = [list[PairSet]() for _ in directions]
    if base or not material.report.held_out:  # a teacher would be its own reference
        for number, own in enumerate(sets):
            own.append(
                PairSet(IN_DOMAIN, comparison.spread(material.valid_pairs(number), comparison.MOST_PAIRS))
            )
    sets[0] += general
    if not sets[0]:
        return {}
    model = open_model(out)
    rival = letters.without_added_letters(base, model) if base else other
    say(f"Comparing it with {other.name} on {sum(len(each.pairs) for own in sets for each in own):,} pairs.")
    rows = [
        comparison.compare(
            model, rival, own, direction, runtime, material.sample(number) if request.tuned else []
        )
        for number, (own, direction) in enumerate(zip(sets, directions, strict=True))
        if own
    ]
    kept, set_aside = "tuned" if base else None, False
    remove(out / REJECTED)  # of an attempt that was stopped at this point
    # A model that was made for other languages is never worth keeping in the new one's place.
    if base and offers(base.languages, *directions[0]) and all(comparison.objection(own[0]) for own in rows):
        kept, set_aside = "base", fingerprint(model) != fingerprint(base)
        if set_aside:
            comparison.restore_base(out, model, rival)
    if len(directions) > 1:
        rows = [
            [{**row, "name": f"{source} → {target}, {row['name']}"} for row in own]
            for own, (source, target) in zip(rows, directions, strict=False)
        ]
    return {
        "comparison": {"sets": [row for own in rows for row in own], "kept": kept, "set_aside": set_aside}
    }
