"""A conversion as a training run, whose start is fitted before it and whose result is measured after it."""

import filecmp
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product, starmap
from pathlib import Path, PurePath
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from headwise.addresses import conceal
from headwise.data.monolingual import list_files
from headwise.data.token_stream import open_streams
from headwise.engine.hardware import Runtime, keep_freed_memory
from headwise.errors import HeadwiseError
from headwise.files import read_json, write_json
from headwise.model.config import ModelConfig
from headwise.model.folder import WEIGHTS, read_tensors, read_weights, write_tensors
from headwise.pretrained.stored import StoredModel
from headwise.tasks.converting import plan, report
from headwise.tasks.converting.objective import Imitation, ImitationValidator, Original
from headwise.tasks.converting.starting import fit_layers, with_new_layers
from headwise.tasks.converting.target import changed_layers, require_windows_within, target_shape
from headwise.tasks.converting.texts import SAMPLED_CHARACTERS, opening_of, spread_rows
from headwise.tasks.lm.objective import validation_rows
from headwise.tasks.lm.task import LanguageModelTask
from headwise.tasks.task import Record, Request, Say, Staged
from headwise.training.config import TrainingConfig
from headwise.training.run_folder import RunFolder

FITTING_TOKENS, LONGEST_FITTING_ROW = 8192, 1024
START, ERRORS = "start.safetensors", "errors.json"  # kept with the tokens until the run ends


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """What is asked for beyond a `Request`, whose `general` files are the tests."""

    to: str
    random_start: bool
    test_tokens: int


class Start(NamedTuple):
    weights: dict[str, Tensor]  # only those that will be trained
    errors: list[float]  # of each new layer


class ConversionTask(LanguageModelTask):
    settings_note = "These are what `headwise attention convert` used."

    def __init__(self, request: Request, conversion: Conversion) -> None:
        assert request.base is not None
        self._base, self._conversion = request.base, conversion
        self._shape = target_shape(self._base.config, conversion.to, request.settings.model)
        self._layers = changed_layers(self._base.config, self._shape)
        self._context = plan.checked_context(request.settings.training, self._base.config, self._shape)
        require_windows_within(self._shape, self._layers, self._context)
        super().__init__(request)
        self._check_chat = None  # every token teaches, whoever wrote it
        self._tokens = RunFolder(request.out).tokens

    def _plan(self, text_bytes: int, error: float | None = None) -> tuple[ModelConfig, TrainingConfig]:
        request = self.request
        hardware = request.runtime, request.ranks
        given = request.settings.training
        return self._shape, plan.training_plan(given, self._shape, self._context, *hardware, error)

    def stage(self, scratch: Path, say: Say) -> Staged:
        request, asked = self.request, self._conversion
        self._tests = []
        for path in request.general:
            for use, files in ("training", self._files), ("validation", self._valid_files):
                if any(starmap(_are_alike, product(list_files([path]), files))):
                    raise HeadwiseError(f"{conceal(path)} is also {use} data. Give --test some other text.")
            pieces = opening_of(path, request.encoding)
            rows = spread_rows(self._base, pieces, self._context, asked.test_tokens, conceal(path))
            self._tests.append((PurePath(conceal(path)).name, rows))
        tests = ", ".join(f"{name} (checksum {zlib.crc32(rows.tobytes())})" for name, rows in self._tests)
        identity = {"to": asked.to, "random_start": asked.random_start, "test": tests or None}
        return super().stage(scratch, say)._replace(identity=identity)

    @cached_property
    def _original(self) -> Original:
        return Original(self._base, self.request.runtime)

    @cached_property
    def _start(self) -> Start:
        original, runtime = self._original, self.request.runtime
        passages = ((passage, False) for passage in self._staged.train.sample(SAMPLED_CHARACTERS))
        length = min(self._context, LONGEST_FITTING_ROW)
        rows = spread_rows(self._base, passages, length, FITTING_TOKENS, "the training text")[:, :-1]
        seed = self.request.settings.training.get("seed", TrainingConfig.seed)
        model = with_new_layers(self._shape, original.weights, self._layers, seed)
        model.to(runtime.device).requires_grad_(False)
        inherits = not self._conversion.random_start
        keep_freed_memory()
        with runtime.autocast():
            errors = fit_layers(model, original.model, self._layers, original.opened(rows), inherits)
        return Start(
            {name: each.cpu() for name, each in model.state_dict().items() if self.trains(name)}, errors
        )

    def trains(self, name: str) -> bool:
        """The new layers of attention do, and any new weights of a position scheme."""
        new_layers = tuple(f"decoder.blocks.{layer}.mixer." for layer in self._layers)
        has_new_scheme = self._shape.positions != self._base.config.positions
        return name.startswith(new_layers) or (has_new_scheme and name.startswith("decoder.positions."))

    def begin(self, say: Say) -> tuple[StoredModel, TrainingConfig]:
        say(f"Fitting {len(self._layers)} of {self._shape.decoder_layers} layers to the original's.")
        errors = self._start.errors
        listed = ", ".join(f"{layer}: {error:.0%}" for layer, error in zip(self._layers, errors, strict=True))
        say(f"What each layer's start misses of its output, where the mean alone misses 100%: {listed}.")
        shape, config = self._plan(0, None if self._conversion.random_start else mean(errors))
        return replace(self._base, config=shape), config

    def encode(
        self, model: StoredModel, config: TrainingConfig, folder: Path, say: Say
    ) -> tuple[StoredModel, dict[str, int]]:
        model, counts = super().encode(model, config, folder, say)
        write_tensors(folder / START, self._start.weights)
        write_json(folder / ERRORS, {"errors": self._start.errors})
        del self._start
        return model, counts

    def starting_weights(
        self, base: StoredModel, model: StoredModel, seed: int
    ) -> tuple[Mapping[str, Tensor], bool]:
        return self._saved_start(), True

    def _saved_start(self) -> dict[str, Tensor]:
        kept = {name: each for name, each in self._original.weights.items() if not self.trains(name)}
        return kept | read_tensors(self._tokens / START)

    def objective(self, model: StoredModel, config: TrainingConfig, folder: Path) -> Imitation:
        read_tensors(folder / START)  # so that damage to it is found, and repaired, before the run goes on
        matching = plan.matching_share(self._base.config, self._shape)
        return Imitation(self._original, open_streams(folder)["train"], config, self._layers, matching)

    def validator(
        self, model: StoredModel, config: TrainingConfig, folder: Path, runtime: Runtime
    ) -> ImitationValidator:
        stream = open_streams(folder)["valid"]
        self._held_out = stream.take(*validation_rows(len(stream), config))
        tokens_per_byte = len(stream) / self._staged.report.valid_bytes
        return ImitationValidator(self._original, self._shape, self._held_out, tokens_per_byte)

    def conclude(self, say: Say) -> dict[str, Any]:
        say("Measuring the original and the converted model.")
        original, out = self._original, self.request.out
        weights = {"start": self._saved_start(), "trained": dict(read_weights(out, self._shape))}
        models = [original.ready(self._shape, each) for each in weights.values()]
        texts = [("validation text", *self._held_out)]
        texts += [(name, rows[:, :-1], rows[:, 1:]) for name, rows in self._tests]
        quality = [
            report.quality(name, gold.size, original.compare(models, inputs, gold))
            for name, inputs, gold in texts
        ]
        del models
        kept = min(weights, key=lambda stage: quality[0][stage]["divergence"])
        if kept == "start":
            write_tensors(out / WEIGHTS, weights[kept])
        rivals = [(self._base.config, original.weights), (self._shape, weights[kept])]
        row = np.resize(self._held_out[0], (1, self._context))
        conversion = read_json(self._tokens / ERRORS) | {
            "to": self._conversion.to,
            "settings": self.request.settings.model,
            "random_start": self._conversion.random_start,
            "layers": self._layers,
            "depth": self._shape.decoder_layers,
            "context": self._context,
            "kept": kept,
            "quality": quality,
            "costs": report.costs(rivals, row, self.request.runtime),
        }
        return {"conversion": conversion}

    @staticmethod
    def conclusions(record: Record) -> dict[str, str]:
        return report.in_words(record["result"]["conversion"])

    def token_flops(self, shape: ModelConfig, record: Record) -> float:
        return plan.token_flops(shape, self._context)

    @staticmethod
    def scores(record: Record) -> str:
        result = record["result"]
        return f"{result['valid_loss']:.3f} nats a token from the original's predictions, as trained"


def _are_alike(first: str, second: str) -> bool:
    are_files = Path(first).is_file() and Path(second).is_file()  # and not addresses, or pipes
    return filecmp.cmp(first, second, shallow=False) if are_files else first == second
