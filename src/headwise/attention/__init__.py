"""Attention mechanisms, and what it takes to write one. See docs/plugins.md.

The registry finds a mechanism by the name of its file, in any package here, and imports it on first use.
"""

from headwise.attention.layer import Layer
from headwise.attention.mixer import Mixer, Site
from headwise.attention.parts import Pattern, Positions, Tile, Weighting
from headwise.attention.stores import Cell, Slots, State, Stores
from headwise.attention.tape import Tape
from headwise.attention.trained import Trained
from headwise.engine import attend
from headwise.engine.layers import Linear
from headwise.engine.roles import Role
from headwise.engine.span import Span
from headwise.registry import Card, register

__all__ = [
    "Card",
    "Cell",
    "Layer",
    "Linear",
    "Mixer",
    "Pattern",
    "Positions",
    "Role",
    "Site",
    "Slots",
    "Span",
    "State",
    "Stores",
    "Tape",
    "Tile",
    "Trained",
    "Weighting",
    "attend",
    "register",
]
