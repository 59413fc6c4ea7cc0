"""Translators that are named together, as in a+b, and decode as one."""

from collections.abc import Sequence
from dataclasses import replace
from os.path import abspath, basename, exists, isdir
from typing import TYPE_CHECKING

from headwise.errors import HeadwiseError
from headwise.pretrained.hub import is_hub_name

if TYPE_CHECKING:
    from headwise.pretrained.stored import StoredModel


def member_names(name: str) -> list[str]:
    """None, unless the name joins several. A path that has a plus in it is only that path."""
    first, *rest = names = name.split("+")
    return names if rest and all(names) and not exists(name) and (exists(first) or is_hub_name(first)) else []  # noqa: PTH110


def public_name(name: str) -> str:
    """A model's name as others may see it, without the place of any folder."""
    return "+".join(basename(abspath(each)) if isdir(each) else each for each in member_names(name) or [name])  # noqa: PTH100, PTH112, PTH119


def joined(members: Sequence["StoredModel"], name: str) -> "StoredModel":
    """The first, whose settings for search hold for all, with the others as its partners."""
    first, *others = members
    for member in members:
        if member.task != "translation" or member.config.is_parallel:
            raise HeadwiseError(
                f"An ensemble takes translators that write token by token, and {member.name} is not one."
            )
    for other in others:
        if _tokens_of(other) != _tokens_of(first):
            raise HeadwiseError(
                f"{first.name} and {other.name} have different vocabularies, so they cannot decode together. "
                "Train both by one command, with the same data, flags and vocab_size, and vary --seed."
            )
        if other.languages.routes != first.languages.routes:
            raise HeadwiseError(
                f"{first.name} translates {first.languages}, but {other.name} translates {other.languages}."
            )
    # The first one's limit on positions bounds the search.
    first, *others = sorted(members, key=lambda member: member.config.max_positions)
    limits = [member.doubt_limit for member in members if member.doubt_limit]
    return replace(
        first,
        name=name,
        partners=tuple(others),
        search=members[0].search,
        max_source_tokens=min(member.max_source_tokens for member in members),
        doubt_limit=max(limits, default=None),
        notices=tuple(dict.fromkeys(notice for member in members for notice in member.notices)),
    )


def _tokens_of(model: "StoredModel") -> object:
    return (
        model.vocabulary.pieces(),
        model.vocabulary.pieces(target=True),
        model.tokens,
        model.config.vocab_size,
    )
