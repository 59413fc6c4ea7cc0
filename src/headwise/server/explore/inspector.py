"""A model's attention maps, in the form that its page reads."""

import base64
from typing import Any

import torch
from torch import Tensor

from headwise.lab import maps
from headwise.lab.map_drawing import data_url

UPLOAD_BYTES = 20 * 2**20


class Inspector:
    def __init__(self, model: Any, name: str) -> None:
        self.model, self.name, self.facts = model, name, maps.facts_of(model)

    def describe(self) -> dict[str, Any]:
        facts, languages = self.facts, self.facts.languages
        return {
            "name": self.name,
            "task": facts.task,
            "pictures": facts.reads_pictures,
            "sound": facts.task == "speech" and {"aligned": self.model.listener.details.alignment_heads},
            "depths": list(maps.depths(facts.config).items()),
            "heads": facts.config.heads,
            "precision": facts.runtime.precision,
            "languages": {"source_lang": languages.sources, "target_lang": languages.targets},
            "usual": {"source_lang": "en", "target_lang": languages.default_target},  # the example is English
            "characters": maps.MOST_CHARACTERS,
            "tokens": maps.MOST_TOKENS,
            "uploadBytes": UPLOAD_BYTES,
        }

    def inspect(self, item: Any, **options: Any) -> dict[str, Any]:
        seen = maps.attention_maps(self.model, item, **options)
        stacks: dict[str, dict[str, Any]] = {
            stack: {"queries": seen.queries[stack], "keys": seen.keys[stack], "layers": [None] * depth}
            for stack, depth in maps.depths(self.facts.config).items()
        }
        for (stack, layer), weights in seen.weights.items():
            stacks[stack]["layers"][layer] = _packed(weights)
        picture = seen.picture or seen.spectrogram
        return {
            "output": seen.output,
            "choices": seen.choices,
            "stacks": stacks,
            "picture": picture and data_url(picture),
        }


def _packed(weights: Tensor) -> str:
    """Little-endian integers of 16 bits, in which 32,767 is a weight of 1. Some mechanisms' are negative."""
    steps = (weights.nan_to_num().clamp(-1, 1) * 32767).round().to(torch.int16)
    return base64.b64encode(steps.numpy().astype("<i2").tobytes()).decode()
