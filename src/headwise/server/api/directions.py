"""Which translator serves a pair of languages, and which language a text is in."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from headwise.errors import HeadwiseError
from headwise.languages import base_language, closest_tag, plain_tag, plain_tags, serving, standard_tag
from headwise.server.api.on_demand import OnDemand
from headwise.translating.identifier import identifier
from headwise.translating.translator import Translator

# A language that no model reads is believed if it is this much likelier than any that one does. That refused
# none of 1,975 short English texts, and caught 97% of foreign interface strings and 72% of German phrases.
FAR_LIKELIER = 100
DETECTED_CHARACTERS = 2_000  # more changes nothing but the time
_LISTED_AS = {"fil": "tl"}  # LibreTranslate's clients know only the older code
_ALIASES = {"zt": "zh-Hant", "pb": "pt-BR", "no": "nb", **_LISTED_AS}  # clients' codes, and the detector's
# langcodes keeps every tag that it has parsed, so a client may not invent them without end.
_TAG = re.compile(r"[a-z]{2,3}(-(arab|cyrl|hans|hant|latn))?(-([a-z]{2}|419))?")


@dataclass(frozen=True)
class Offer:
    """Any of `sources` goes into any of `targets`. Each maps a standard tag to the model's own, if any."""

    name: str
    translator: Translator | OnDemand
    sources: dict[str, str | None]
    targets: dict[str, str | None]

    @property
    def has_formality(self) -> bool:
        return isinstance(self.translator, Translator) and self.translator.backend.follows_instructions

    def lend(self, source: str, target: str) -> AbstractContextManager[Translator]:
        """The translator for two of its tags, which stays in memory until the block ends."""
        if isinstance(self.translator, Translator):
            return nullcontext(self.translator)
        return self.translator.lend(self.sources[source] or source, self.targets[target] or target)


@dataclass(frozen=True)
class Direction:
    source: str
    target: str
    offer: Offer | None  # None if the two are one language


def offers_of(
    name: str, translator: Translator, source_lang: str | None, target_lang: str | None
) -> list[Offer]:
    """The flags name the languages of a model that does not, and narrow those of one that does."""

    def side(own: Collection[str], flag: str | None) -> dict[str, str | None]:
        if not own:
            is_told = translator.backend.follows_instructions
            return {tag: tag if is_told else None} if (tag := plain_tag(flag)) else {}
        return _listed(own, flag)

    routes = translator.backend.routes or [((), ())]
    offers = [
        Offer(name, translator, side(ours, source_lang), side(theirs, target_lang)) for ours, theirs in routes
    ]
    if offers := [offer for offer in offers if offer.sources and offer.targets]:
        return offers
    translator.backend.direction(source_lang, target_lang)  # its message lists what the model has
    raise HeadwiseError(
        f"{name} does not name its languages, and clients ask by language. "
        "Give --source-lang and --target-lang, as tags such as en."
    )


def offer_on_demand(name: str, models: OnDemand, source_lang: str | None, target_lang: str | None) -> Offer:
    """Every language that goes into English, into every one that English goes into."""
    sources, targets = models.catalogue.around_pivot()
    offer = Offer(name, models, _listed(sources, source_lang), _listed(targets, target_lang))
    routes = [
        route
        for source, target in product(offer.sources.values(), offer.targets.values())
        if source and target and (route := models.catalogue.between(source, target))
    ]
    if not routes:
        raise HeadwiseError(f"{name} has no model for these languages. `headwise models` lists its own.")
    models.require_room(routes)
    return offer


def _listed(own: Collection[str], flag: str | None) -> dict[str, str | None]:
    tags = plain_tags(filter(None, [closest_tag(flag, own)]) if flag else own)
    return {_LISTED_AS.get(tag, tag): code for tag, code in tags.items()}


class Directions:
    """Where two models serve a pair, the first has it."""

    def __init__(self, offers: Sequence[Offer]) -> None:
        self._offers = offers
        self.targets_of: dict[str, list[str]] = {}  # every language is here, even one that is only a target
        for offer in offers:
            for source in offer.sources:
                known = self.targets_of.setdefault(source, [])
                known += [target for target in offer.targets if target != source and target not in known]
        self.targets = list(dict.fromkeys(tag for offer in offers for tag in offer.targets))
        self.sources = list(self.targets_of)
        self.targets_of |= {tag: [] for tag in self.targets if tag not in self.targets_of}
        self._bases = {base_language(tag) for tag in self.targets_of}
        self._identifier = identifier() if offers else None
        self.find = lru_cache(4096)(self._find)
        self.sources_for = lru_cache(1024)(self._sources_for)

    def _find(self, source: str, target: str) -> Direction:
        ours, theirs = self._tag(source), self._tag(target)
        if ours and theirs:
            for offer in self._offers:
                found = serving(ours, offer.sources, any_region=True), serving(theirs, offer.targets)
                if found[0] and found[1] and found[0] != found[1]:
                    return Direction(found[0], found[1], offer)
            if serving(theirs, [ours]):
                return Direction(ours, ours, None)
        raise self._unserved(f"from {source[:20]} into {target[:20]}")

    def _sources_for(self, target: str) -> list[str]:
        tag = self._tag(target)
        into = tag and serving(tag, self.targets)
        if sources := [source for source, targets in self.targets_of.items() if into in targets]:
            return sources
        raise self._unserved(f"into {target[:20]}")

    def has_formality(self, target: str) -> bool:
        """Whether every translator into this language follows one."""
        tag = self._tag(target) or ""
        return all(offer.has_formality for offer in self._offers if serving(tag, offer.targets))

    def may_gather(self, source: str | None) -> bool:
        """Whether requests may be translated as one, with no risk that one holds up the others for long.

        A chat model is slow, and may be paid for. A language that is detected may need a download.
        """
        return not any(
            offer.has_formality or (source is None and isinstance(offer.translator, OnDemand))
            for offer in self._offers
        )

    def detect(self, text: str, among: Iterable[str]) -> list[tuple[str, float]]:
        """Languages and their probabilities, best first. A few words say little, so `among` is preferred."""
        if self._identifier is None:
            raise HeadwiseError("No translator is being served.")
        ranked = self._identifier.rank(text[:DETECTED_CHARACTERS])
        odds = {_ALIASES.get(code, code): float(share) for code, share in ranked}
        known = sorted(((tag, odds.get(base_language(tag), 0.0)) for tag in among), key=lambda each: -each[1])
        best = next(iter(odds.items()))
        is_unknown = not any(base_language(tag) in odds for tag, _ in known)  # to the detector itself
        if best[0] == "zxx" or is_unknown or best[1] <= FAR_LIKELIER * known[0][1]:  # zxx is no language
            return known
        return [best]

    def choose(self, text: str, source: str | None, target: str) -> tuple[Direction, float]:
        """With no source, it is detected. Gives the confidence in it too."""
        if source is not None:
            return self.find(source, target), 1.0
        for among in self.sources_for(target), [self._tag(target) or ""]:
            source, confidence = self.detect(text, among)[0]
            if source in among:
                return self.find(source, target), confidence
        raise self._unserved(f"from {source}, which the text seems to be in, into {target[:20]}")

    def _tag(self, code: str) -> str | None:
        """The standard form of a client's code, if some model knows the language."""
        code = code.lower().replace("_", "-")
        code = code if code in self._bases else _ALIASES.get(code, code).lower()
        if own := next((tag for tag in self.targets_of if tag.lower() == code), None):
            return own
        return standard_tag(code) if _TAG.fullmatch(code) and base_language(code) in self._bases else None

    def _unserved(self, asked: str) -> HeadwiseError:
        pairs = [f"{source} → {', '.join(targets)}" for source, targets in self.targets_of.items() if targets]
        listed = "; ".join(pairs) if len(pairs) < 9 else "the pairs that /languages lists"
        return HeadwiseError(f"This server does not translate {asked}. It has {listed or 'no translator'}.")
