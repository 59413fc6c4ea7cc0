"""Save a tiny model of each kind, and a stopped run of each, with what they gave when they were saved.

    python scripts/freeze_formats.py NAME [RUN]...

writes tests/promises/formats/NAME/. Run it whenever a format gets a new version, and never change an older
folder: the tests open them all, as a user's models would be opened after an upgrade. For a new kind of model
in an old version, name its runs alone.
"""

import contextlib
import csv
import json
import math
import os
import shutil
import signal
import sys
import tempfile
import zlib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import headwise
from headwise import registry
from headwise.files import atomic, write_json, write_text
from headwise.lab.conformance.specimen import Trial
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.model.weights import wanted_shapes
from headwise.schema import build
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.training.updates import Updater

FORMATS = Path(__file__).parents[1] / "tests" / "promises" / "formats"
SENTENCE, STEPS = "The dog sees the cat .", 24
# Nothing here magnifies a rounding error or draws a mask, so any processor ends a run with like weights.
STEADY = {"dropout": 0.0, "adam_eps": 1e-4}
TINY = STEADY | {"d_model": 8, "d_ff": 8, "heads": 2, "activation": "silu", "warmup_steps": 2}
ENCODER, PIECES = TINY | {"encoder_layers": 1}, {"vocab_size": 330}
BOTH = ENCODER | {"decoder_layers": 1, "batch_tokens": 128, "valid_examples": 4}
TEXT = TINY | {"batch_tokens": 128, "max_length": 32}
# The arguments of `train`, with paths inside the fixture's folder.
RUNS = {
    "translator": {
        "data": ["data/pairs.en", "data/pairs.de"],
        "settings": BOTH | PIECES | {"average_last": 3, "average_spacing": 0.3},
    },
    "lm": {
        "data": ["data/pairs.en"],
        "task": "lm",
        "settings": TEXT | {"decoder_layers": 1, "vocabulary": "character"},
    },
    "lora": {"data": ["data/pairs.en"], "from_model": "models/lm", "settings": STEADY | {"lora_rank": 2}},
    "masked": {"data": ["data/pairs.en"], "task": "masked", "settings": TEXT | ENCODER | PIECES},
    "texts": {"data": ["data/labels.csv"], "task": "classification", "settings": ENCODER | PIECES},
    "pictures": {"data": ["data/pictures"], "task": "classification", "settings": ENCODER},
    "parser": {"data": ["data/trees.mrg"], "task": "parsing", "settings": BOTH},
    "mask-predict": {
        "data": ["data/pairs.en", "data/pairs.de"],
        "settings": BOTH | PIECES | {"decoding": "mask-predict"},
    },
    "back-translation": {
        "data": ["data/pairs.en", "data/pairs.de"],
        "monolingual": "data/pairs.de",
        # At the usual rate, the writer would be too weak to make any pairs.
        "settings": BOTH | PIECES | {"roughening": 0.0, "learning_rate": 0.05},
    },
    "several-targets": {
        "data": ["data/pairs.en", "data/pairs.de", "data/mirrored.en", "data/mirrored.fr"],
        "settings": BOTH | {"vocab_size": 360, "d_model": 16, "roughening": 0.0},
    },
    "diffusion": {
        "data": ["data/pairs.en"],
        "task": "lm",
        "settings": TEXT | {"decoder_layers": 1, "vocabulary": "character", "decoding": "diffusion"},
    },
}


def write_data(folder):
    folder.mkdir()
    english, german = zip(*synthetic_pairs(40), strict=True)
    trees = [" ".join(f"(W {word})" for word in line.rstrip(".").split()) for line in english]
    trees = [f"( (S (NP {tree.replace(') (', ')) (VP (', 1)})) )" for tree in trees]
    texts = {"pairs.en": english, "pairs.de": german, "trees.mrg": trees, "mirrored.en": english}
    texts["mirrored.fr"] = [line[::-1] for line in german]  # stands for a third language
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [("text", "label"), *((line, "en") for line in english), *((line, "de") for line in german)]
        csv.writer(file, lineterminator="\n").writerows(rows)
    for number in range(8):
        label = folder / "pictures" / ("dark", "light")[number % 2]
        label.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(128, size=(4, 4)) + 128 * (number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(label / f"{number}.png")


def train(arguments, out):
    headwise.train(**arguments, out=out, steps=STEPS, device="cpu", precision="fp32", threads=1, quiet=True)


def stop_halfway(arguments, out):
    gradients = Updater.gradients

    def signalled(self, step):
        if step == STEPS // 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return gradients(self, step)

    with patch.object(Updater, "gradients", signalled), contextlib.suppress(KeyboardInterrupt):
        train(arguments, out)


def behaviour(folder):
    """Some words and a number that the model gives through the public interface."""
    model = headwise.load(folder, device="cpu", precision="fp32", threads=1)
    if isinstance(model, headwise.Translator):
        translation = model.translate(SENTENCE, target_lang="de", raw=True)
        return [translation.text, translation.score]
    if isinstance(model, headwise.LanguageModel):
        return [model.generate("The", max_tokens=8, temperature=0).text, model.score(SENTENCE).loss]
    if isinstance(model, headwise.Parser):
        return [str(model.parse(SENTENCE))]
    if isinstance(model, headwise.MaskedModel):
        return [model.fill("The [MASK] sleeps.").text, *model.embed(SENTENCE).tolist()]
    given = Image.linear_gradient("L") if "dark" in model.labels else SENTENCE
    result = model.classify(given)
    return [result.label, result.probability]


def mechanisms():
    """A model for each built-in entry. Its weights follow from their names, so that none need be stored."""
    for entry in registry.entries():
        if entry.plugin is None and entry.kind != "cache":
            options = entry.card.small[0] if entry.card else ""
            choice = f"{entry.name}({options})" if options else entry.name
            trial = Trial.of(entry, choice, {})
            depth = len(registry.layers(trial.settings.get("decoder_mixer", "multi-head")))
            layers = {"encoder_layers": int(trial.forms != ("causal",)), "decoder_layers": depth}
            settings = layers | trial.settings | {"vocab_size": 16}
            shapes = wanted_shapes(config := build(ModelConfig, settings))
            yield choice, {"model": settings, "shapes": shapes, "gives": output(config, shapes)}


@torch.no_grad()
def output(config, shapes):
    def weight(name, shape):
        angles = zlib.crc32(name.encode()) % 1000 + torch.arange(math.prod(shape), dtype=torch.float64) ** 1.5
        like = model.state_dict()[name]
        return (0.3 * angles.sin() if like.is_floating_point() else angles).reshape(shape).to(like.dtype)

    model = Transformer(config).eval()
    model.load_state_dict({name: weight(name, shape) for name, shape in shapes.items()})
    tokens = (torch.arange(24) ** 2 // 3 % config.vocab_size)[None]
    real = torch.ones_like(tokens, dtype=torch.bool)
    if config.decoder_layers:
        hidden = model.decode(
            *((tokens.flip(1), real) if config.encoder_layers else (None, None)), tokens, real
        )
    else:
        hidden = model.represent(tokens, real)
    return [round(value, 5) for value in hidden[-2:, :3].flatten().tolist()]


def freeze(names):
    write_data(Path("data"))
    runs = {}
    for name in names or RUNS:
        train(RUNS[name], f"models/{name}")
        Path(f"models/{name}/curve.png").unlink()
        stop_halfway(RUNS[name], f"stopped/{name}")
        runs[name] = {"arguments": RUNS[name], "gives": behaviour(f"models/{name}")}
    write_json(Path("runs.json"), runs)
    if not names:
        lines = (json.dumps({choice: saved}, separators=",:")[1:-1] for choice, saved in mechanisms())
        write_text(Path("mechanisms.json"), "{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) < 2 or (FORMATS / sys.argv[1]).exists():
        sys.exit(f"Give a name that is not yet in {FORMATS}.")
    FORMATS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, atomic(FORMATS / sys.argv[1]) as partial:
        with contextlib.chdir(scratch):
            freeze(sys.argv[2:])
        shutil.copytree(scratch, partial)
