"""From a layer's choice, such as `sliding-window(window=128)+nope`, to a mixer and its parts."""

from dataclasses import replace
from typing import Any, NamedTuple

from headwise.attention.mixer import Mixer, Site
from headwise.attention.parts import Form, Pattern, Positions, Weighting
from headwise.errors import HeadwiseError
from headwise.registry import Entry, find, for_layer, is_composed, lookup, parse, terms

DEFAULT_MIXER = "multi-head"  # for a layer that names only parts


class Choice(NamedTuple):
    entry: Entry
    options: dict[str, Any]
    text: str


def read_layer(text: str) -> list[Choice]:
    """The mixer, and then its parts."""
    chosen = sorted(map(_read, terms(text)), key=lambda choice: choice.entry.kind != "mixer")
    if chosen[0].entry.kind != "mixer":
        chosen.insert(0, _read(DEFAULT_MIXER))
    mixer, *parts = entries = [choice.entry for choice in chosen]
    roles = [entry.name if entry.kind == "weighting" else entry.kind for entry in entries]
    if repeated := next((role for role in roles if roles.count(role) > 1), None):
        raise HeadwiseError(f"A layer has one {repeated}, and {text!r} has more. Put commas between layers.")
    for part in parts:
        if part.kind not in mixer.make.takes:
            raise HeadwiseError(f"The mixer {mixer.name!r} takes no {part.kind}. Leave out {part.name!r}.")
    return chosen


def build_mixer(pattern: str, site: Site) -> Mixer:
    """For the site's layer, of a stack whose layers repeat `pattern`."""
    (mixer, options, _), *chosen = read_layer(for_layer(pattern, site.layer))
    _require_form(mixer, site.form)
    parts: dict[str, Any] = {}
    for entry, given, text in chosen:
        _require_form(entry, site.form)
        if entry.kind != "position":
            parts[entry.name.replace(".", "-")] = entry.make(site, **given)
            continue
        site = replace(site, scheme=text)
        parts["positions"] = build_positions(site, in_layer=True)
        if parts["positions"].defines("add", Positions):
            raise HeadwiseError(
                f"{entry.name!r} acts below a stack, not in a layer. Choose it as `positions`."
            )
    if "positions" not in parts and "position" in mixer.make.takes and _is_per_layer(site):
        parts["positions"] = build_positions(site, in_layer=True)
    site = replace(
        site,
        positions=parts.get("positions", site.positions),
        pattern=next((part for part in parts.values() if isinstance(part, Pattern)), None),
        weightings=tuple(part for part in parts.values() if isinstance(part, Weighting)),
        parts=parts,
    )
    return mixer.make(site, **options)


def build_positions(site: Site, in_layer: bool = False) -> Positions:
    """The site's scheme. A mixer that turns vectors of another width builds it again, with that `d_k`."""
    if site.scheme is None or (_is_per_layer(site) and not in_layer):
        return Positions()
    _require_form(find(parse(site.scheme)[0], "position"), site.form)
    scheme, options = lookup("position", site.scheme)
    return scheme(site, **options)


def settings_of(name: str) -> dict[str, Any]:
    """What a catalogue entry changes of a plain layer, under the names that a model's config uses."""
    if is_composed(name):
        return {"decoder_mixer": name}
    kind = find(parse(name)[0], "mixer", "pattern", "weighting", "position", "recipe", "cache").kind
    if kind == "recipe":
        settings, options = lookup("recipe", name)
        return settings(**options)
    return {{"position": "positions", "cache": "cache"}.get(kind, "decoder_mixer"): name}


def _read(text: str) -> Choice:
    name, given = parse(text)
    entry = find(name, "mixer", "pattern", "weighting", "position")
    return Choice(entry, entry.options(given), text)


def _is_per_layer(site: Site) -> bool:
    return site.scheme is not None and lookup("position", site.scheme)[0].per_layer


def _require_form(entry: Entry, form: Form) -> None:
    if form not in (forms := entry.make.forms):
        raise HeadwiseError(f"The {entry.kind} {entry.name!r} has no {form} form, only: {', '.join(forms)}.")
