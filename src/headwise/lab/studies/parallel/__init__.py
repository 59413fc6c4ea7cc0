"""`headwise lab parallel`: what do fewer passes cost in quality, and do they save real time?"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from headwise.data.corpus import open_corpus
from headwise.data.staging.pairs import stage_pairs
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.files import read_json, write_json
from headwise.lab.studies.corpora import checksums
from headwise.lab.studies.findings import Findings
from headwise.lab.studies.parallel import race, write_up
from headwise.lab.studies.parallel.race import MASK_PREDICT, ORDINARY, SHALLOW
from headwise.lab.studies.study import PREPARED, Results, Run, Study
from headwise.model.config import ModelConfig
from headwise.model.costs import training_flops
from headwise.tasks.recipes import expected_steps
from headwise.tasks.settings import gather
from headwise.tasks.training import train
from headwise.tasks.translation.sizing import SENTENCE_TOKENS
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.training.run_folder import RunFolder

STEPS = 2000
_SHARED: dict[str, Any] = {"vocab_size": 5000, "d_model": 128, "d_ff": 384, "heads": 4, "batch_tokens": 2048}
_SHARED |= {"roughening": 0, "length_penalty": 0.6}  # as a mask-predict model has them
_DEPTHS = {"encoder_layers": 3, "decoder_layers": 3}
_DECIDED_HERE = "steps", "minutes", "decoding", "teacher_beam"
_SYNTHETIC_PAIRS = 20_000
_TRAIN, _TEST = "train.jsonl", "test.json"


@dataclass(frozen=True, kw_only=True)
class Parallel(Study):
    name = "parallel"
    question = "What do fewer passes cost, and do they save time?"

    data: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    encoding: str = "utf-8"
    settings: dict[str, Any] = field(default_factory=dict)  # from --set, for every arm

    def __post_init__(self) -> None:
        asked = gather(None, self.settings)
        given = asked.model | asked.training
        if refused := [name for name in (*_DECIDED_HERE, *asked.search) if name in given | asked.search]:
            raise HeadwiseError(f"This study chooses {refused[0]} itself. Leave it out.")
        if self.test and not self.data:
            raise HeadwiseError("--test needs --data to train on.")
        object.__setattr__(self, "settings", given)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"data": checksums(self.data), "test": checksums(self.test)}

    def prepare(self, into: Path) -> None:
        with TemporaryDirectory(dir=into) as scratch:
            data, encoding = self.data, self.encoding
            if not data:
                data, encoding = (str(made := Path(scratch, "synthetic.jsonl")),), "utf-8"
                _write_pairs(made, synthetic_pairs(_SYNTHETIC_PAIRS))
            corpus = open_corpus(data, encoding=encoding)
            languages = corpus.source_lang, corpus.target_lang
            given = open_corpus(self.test, *languages, encoding) if self.test else None
            staged = stage_pairs(corpus, given, Path(scratch), least_held_out=race.MOST_SENTENCES)
            if staged.report.valid < race.PARTS:
                raise HeadwiseError(f"This study needs {race.PARTS} pairs to test on. Give more data.")
            _write_pairs(into / _TRAIN, staged.train)
            write_json(into / _TEST, {"languages": languages, "pairs": list(staged.valid)})

    def grid(self, results: Results) -> list[Run]:
        students = [Run(arm, stage="students") for arm in (SHALLOW, MASK_PREDICT)]
        return [Run(ORDINARY, stage="teacher"), *students, Run("all", stage="race", alone=True)]

    def _settings_of(self, arm: str) -> dict[str, Any]:
        settings = _SHARED | _DEPTHS | {"valid_examples": 100} | self.settings
        if arm != ORDINARY:
            settings["teacher_beam"] = write_up.TEACHER.beam
        if arm == SHALLOW:
            layers = settings["encoder_layers"] + settings["decoder_layers"]
            return settings | {"encoder_layers": layers - 1, "decoder_layers": 1}
        return settings | {"decoding": "mask-predict"} if arm == MASK_PREDICT else settings

    def estimate(self, run: Run, runtime: Runtime, folder: Path) -> float:
        if run.alone:
            return 60.0
        settings = self._settings_of(run.arm)
        shape = ModelConfig(**gather(None, settings).model)
        token_flops = training_flops(shape, SENTENCE_TOKENS, SENTENCE_TOKENS) / SENTENCE_TOKENS
        steps_a_minute = expected_steps({"minutes": 1}, settings["batch_tokens"] * token_flops, runtime, 1)
        return 60 * self.scaled(STEPS) / steps_a_minute

    def measure(self, run: Run, runtime: Runtime, folder: Path) -> dict[str, Any]:
        prepared = folder / PREPARED
        test = read_json(prepared / _TEST)
        source_lang, target_lang = test["languages"]
        if run.alone:
            return race.run(prepared, test["pairs"][: race.MOST_SENTENCES], target_lang, runtime)
        train(
            prepared / _TRAIN,
            prepared / run.arm,
            teacher=None if run.arm == ORDINARY else prepared / ORDINARY,
            steps=self.scaled(STEPS),
            settings=self._settings_of(run.arm),
            source_lang=source_lang,
            target_lang=target_lang,
            device=str(runtime.device),
            precision=runtime.precision,
            threads=1,
            quiet=True,
        )
        record = RunFolder(prepared / run.arm).record() or {}
        return {"tokens": record["result"]["target_tokens"], "training_seconds": record["result"]["seconds"]}

    def findings(self, results: Results) -> Findings:
        return write_up.findings(results, self.scale, has_real_data=bool(self.data))


def _write_pairs(path: Path, pairs: Iterable[tuple[str, str]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs)
