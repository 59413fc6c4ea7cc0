"""`headwise lab compare`: is one mechanism better than another, at equal parameters and tokens?"""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from headwise import registry
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.lab.studies.corpora import Corpus
from headwise.lab.studies.corpus_study import (
    curves,
    log_losses,
    loss_change,
    mean_of,
    scored,
    sweeps,
    trained,
)
from headwise.lab.studies.findings import Cell, Figure, Findings, Intervals, Table, Verdict
from headwise.lab.studies.judging import Budget, Judge, control
from headwise.lab.studies.matched import MatchedStudy
from headwise.lab.studies.statistics import Estimate, against
from headwise.lab.studies.study import Results, Run
from headwise.model.config import PRESETS, ModelConfig, preset_shape
from headwise.model.presets import LLAMA_PARTS
from headwise.tasks.settings import gather
from headwise.tasks.shapes import deep_enough
from headwise.tasks.translation.recipes import EXPORTABLE

BASELINE = "transformer"
TRANSLATORS = BASELINE, "lstm", "convs2s"
MOST_ARMS = 32
CONTROL = "control"  # the stage in which the baseline trains again, for half of the updates
_SIZES = {"d_model": 64, "d_ff": 160, "heads": 2, "decoder_layers": 2, "dropout": 0.0}
_BASES: dict[str, dict[str, Any]] = {
    "lm": LLAMA_PARTS | _SIZES | {"batch_tokens": 1024, "max_length": 128, "valid_tokens": 32768},
    "translation": EXPORTABLE | _SIZES | {"encoder_layers": 2, "heads": 4, "batch_tokens": 512},
}
_STEPS = {"lm": 1500, "translation": 800}
_SYNTHETIC_STEPS = 160  # with many more, every translator masters the built-in grammar
_NOT_FROM_PRESETS = "d_model", "d_ff", "vocab_size", "max_positions", "dropout"
_WIDEST_SMALL_PRESET = 256
_SETTINGS = re.compile(r"\s*[\w.]+\s*=")  # how an arm of KEY=VALUE begins
_SHARED = "vocab_size", "batch_tokens", "max_length", "valid_tokens", "valid_examples"


@dataclass(frozen=True, kw_only=True)
class Compare(MatchedStudy):
    name = "compare"
    question = "Which design learns most, at equal parameters and tokens?"
    design = 2

    arms: tuple[str, ...] = TRANSLATORS
    task: str = "translation"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= len(self.arms) <= MOST_ARMS:
            raise HeadwiseError(f"Name from 2 to {MOST_ARMS} arms, such as: {BASELINE} mamba")
        self.designs()

    def designs(self) -> dict[str, dict[str, Any]]:
        return self._designs

    @cached_property
    def _designs(self) -> dict[str, dict[str, Any]]:
        own = [self._read(arm) for arm in self.arms]
        steps = _SYNTHETIC_STEPS if self._is_synthetic else _STEPS[self.task]
        base = _BASES[self.task] | {"steps": self.scaled(steps, least=2)}
        for changes in self.settings, *own:  # all are as deep as the longest pattern needs
            base = deep_enough(base, changes)
        for arm, changes in zip(self.arms, own, strict=True):
            if self.task == "lm" and not _SETTINGS.match(arm):  # or as the deepest preset
                base["decoder_layers"] = max(base["decoder_layers"], changes.pop("decoder_layers", 0))
        base["max_positions"] = (base | self.settings).get("max_length", 256)
        designs: dict[str, dict[str, Any]] = {}
        for number, (arm, changes) in enumerate(zip(self.arms, own, strict=True), 1):
            # --set overrides a preset's settings, but not those that an arm spells out.
            first, last = (changes, self.settings) if self._is_preset(arm) else (self.settings, changes)
            designs[f"{arm} #{number}" if arm in designs else arm] = base | first | last
        return designs

    def grid(self, results: Results) -> list[Run]:
        runs, baseline = super().grid(results), next(iter(self.designs()))
        seeded = self.seeded(baseline, {"rate": self.rate(baseline, results)})
        controls = [replace(run, stage=CONTROL) for run in seeded]
        return sorted(runs + controls, key=lambda run: run.alone)

    def settings_of(self, run: Run, corpus: Corpus) -> dict[str, Any]:
        settings = super().settings_of(run, corpus)
        return settings | {"steps": settings["steps"] // 2} if run.stage == CONTROL else settings

    def verify(self, runtime: Runtime, folder: Path) -> None:
        # An arm that is named twice is a control, which the user knows to be the same.
        named_once = {arm: design for arm, design in self.designs().items() if arm in self.arms}
        self.require_effects(named_once, runtime, folder)

    @property
    def _is_synthetic(self) -> bool:
        return self.task == "translation" and not self.data

    @property
    def budget(self) -> Budget:
        harder = "Give real pairs with --data." if self._is_synthetic and self.scale >= 1 else None
        return Budget(self.scale, self.seeds, harder=harder)

    def _is_preset(self, arm: str) -> bool:
        """`lstm` names both a translator and a mixer."""
        return arm in PRESETS and (self.task == "translation" or not registry.exists(arm))

    def _read(self, arm: str) -> dict[str, Any]:
        """The changes that an arm makes to the baseline."""
        if arm == BASELINE:
            return {}
        if self._is_preset(arm):
            return self._preset(arm)
        if _SETTINGS.match(arm):
            pairs = (part.partition("=") for part in arm.split(";") if part.strip())
            changes = self.checked({key.strip(): value.strip() for key, _, value in pairs})
        elif registry.is_composed(arm):
            changes = {"decoder_mixer": arm}
        elif (kind := registry.find(registry.parse(arm)[0]).kind) == "recipe":
            changes = self.of_task(gather(None, {"preset": arm}))
        elif kind == "cache":
            raise HeadwiseError(f"{arm!r} is a cache, which changes nothing that a model learns.")
        else:
            setting = {"position": "positions", "feed-forward": "feed_forward"}.get(kind, "decoder_mixer")
            changes = {setting: arm}
        if shared := [name for name in _SHARED if name in changes]:
            raise HeadwiseError(f"All arms share {shared[0]}, so {arm!r} cannot change it. Use --set.")
        return changes

    def _preset(self, name: str) -> dict[str, Any]:
        shape = preset_shape(name)
        if shape.get("decoder_layers") == 0:
            raise HeadwiseError(
                f"{name!r} has no decoder. Only language models and translators are compared."
            )
        if (task := "lm" if shape.get("encoder_layers") == 0 else "translation") != self.task:
            raise HeadwiseError(f"The preset {name!r} needs --task {task}.")
        # Settings that the preset leaves out take the paper's values, and not the baseline's.
        unsaid = {key: getattr(ModelConfig, key) for key in _BASES[task] if hasattr(ModelConfig, key)}
        shape, base = unsaid | shape, _BASES[task] | self.settings
        if shape["d_model"] > _WIDEST_SMALL_PRESET:  # its heads and depth suit only its own size
            shared = shape["heads"] // (shape.get("kv_heads") or shape["heads"])
            shape |= {
                "heads": base["heads"],
                "kv_heads": math.gcd(base["heads"], max(1, base["heads"] // shared)),
            }
            shape |= {depth: base[depth] for depth in ("encoder_layers", "decoder_layers")}
        return {key: value for key, value in shape.items() if key not in _NOT_FROM_PRESETS}

    def findings(self, results: Results) -> Findings:
        baseline, *others = self.designs()
        runs, verdicts = trained(results)
        changes = {arm: gap.as_change() for arm, gap in against(log_losses(runs), baseline).items()}
        halved = loss_change(scored(results, CONTROL), scored(results).where(arm=baseline))
        seen = control(f"Half of the updates must raise the loss of {baseline}", halved, "above", self.budget)
        verdicts = [
            _verdict(self.judge(results, (baseline, arm), seen), arm, baseline, changes.get(arm), runs)
            for arm in others
        ] + verdicts
        if not (every := scored(results)):
            return Findings("", verdicts, sweeps(results), self.caveats(results))
        first = every.first
        method = (
            f"Each arm trains for {first['tokens']:,} tokens of {first['corpus']['name']}, in one order. "
            f"Smaller ones are widened to the parameters of the largest. {self.tuning()}"
        )
        percentages = {arm: change.times(100) for arm, change in changes.items()}
        note = "The intervals are paired by seed, and all hold at once. Lower is better."
        figure = Intervals(f"Loss against {baseline}", "change in test loss, %", percentages, note=note)
        exhibits: list[Figure | Table] = [figure] if changes else []
        exhibits += [self._table(every), *self.costs(results)]
        limits = [
            f"These models have about {first['parameters']:,} parameters and short contexts. The order of "
            "designs can change with size, and a short run favours whatever learns fastest at first.",
            "Only the rate is tuned for each arm. The optimiser and the other training settings are shared.",
        ]
        if self._is_synthetic:
            limits.append(
                "Any of them can master the synthetic grammar, so this shows only which learns it soonest. "
                "To rank translators, give real pairs with --data."
            )
        return Findings(
            method, verdicts, [*exhibits, *curves(every), *sweeps(results)], limits + self.caveats(results)
        )

    def _table(self, runs: Results) -> Table:
        score, heading, spec = (
            ("bleu", "BLEU", ".1f") if self.task == "translation" else ("bits_per_byte", "bits a byte", ".3f")
        )
        rows: list[list[Cell]] = []
        for arm in runs.by_seed("loss"):
            own = runs.where(arm=arm)
            model = own.first["model"]
            layers = " + ".join(str(model[key]) for key in ("encoder_layers", "decoder_layers") if model[key])
            d_ff = None if model["feed_forward"] == "none" else model["d_ff"]
            sizes = [layers, model["d_model"], d_ff, own.first["parameters"], own.first.run.config["rate"]]
            rows.append([arm, *sizes, mean_of(own, "loss"), mean_of(own, score)])
        columns = dict.fromkeys(["arm", "layers", "d_model", "d_ff", "parameters", "rate"], "")
        note = "Each interval is of one arm alone. The paired ones above decide between arms."
        return Table("Quality", columns | {"test loss": ".3f", heading: spec}, rows, note)


def _verdict(judge: Judge, arm: str, baseline: str, change: Estimate | None, runs: Results) -> Verdict:
    question = f"Does {arm} differ from {baseline}?"
    if change is None:
        return judge.direction(question, None, None, "One of them has no trained run to compare.")
    ours, theirs = (fmean(run["loss"] for run in runs.where(arm=each)) for each in (arm, baseline))
    detail = f"The test loss of {arm} is {ours:.3f} against {theirs:.3f}, a change of {change:+.1%}."
    verdict = judge.direction(question, change, None, detail)
    if verdict.outcome != "measured":
        return verdict
    winner, loser = (arm, baseline) if change.sign < 0 else (baseline, arm)
    return replace(verdict, claim=f"{winner} beats {loser}.")
