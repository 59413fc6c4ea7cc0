"""`headwise lab hybrid`: how many of a stack's layers need full attention?"""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from headwise import registry
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.lab.studies.corpora import Corpus, Text
from headwise.lab.studies.corpus_study import curves, log_losses, mean_of, scored, sweeps, trained
from headwise.lab.studies.findings import Cell, Check, Figure, Findings, Lines, Series, Table, Verdict
from headwise.lab.studies.judging import ceiling, control, floor
from headwise.lab.studies.matched import LONG_CONTEXT, SPEED, MatchedStudy
from headwise.lab.studies.statistics import against, paired
from headwise.lab.studies.study import Results
from headwise.model.presets import LLAMA_PARTS
from headwise.training.config import TrainingConfig
from headwise.training.updates import Objective

STEPS = 550
MOST_LAYERS = 64
COPYING_MATTERS = 0.1  # of a repeated passage's loss
SOURCE = "Jamba, Lieber et al. 2024"
# Narrow heads keep the cheap layers' state small, so that half a row does not fit in it.
_BASE = LLAMA_PARTS | {"d_model": 48, "d_ff": 96, "heads": 4, "decoder_layers": 4, "dropout": 0.0}
_BASE |= {"batch_tokens": 768, "max_length": 192, "valid_tokens": 32768}


def schedule(layers: int, full: int) -> list[bool]:
    """Which layers are full. They are spread evenly, and each follows its cheap ones, as in `hybrid`."""
    return [(layer + 1) * full // layers > layer * full // layers for layer in range(layers)]


@dataclass(frozen=True, kw_only=True)
class Hybrid(MatchedStudy):
    name = "hybrid"
    question = "How many layers need full attention?"
    design = 2

    cheap: str = "gated-delta-net"
    full: str = "multi-head"

    def __post_init__(self) -> None:
        super().__post_init__()
        if "decoder_mixer" in self.settings:
            raise HeadwiseError("This study chooses decoder_mixer. Use --cheap and --full.")
        if not 2 <= self.layers <= MOST_LAYERS:
            raise HeadwiseError(f"A hybrid needs from 2 to {MOST_LAYERS} decoder_layers, not {self.layers}.")
        for flag, choice in ("--cheap", self.cheap), ("--full", self.full):
            if len(registry.layers(choice)) > 1:
                raise HeadwiseError(f"{flag} names one layer, and {choice!r} is several.")

    @property
    def layers(self) -> int:
        return int((_BASE | self.settings)["decoder_layers"])

    @property
    def counts(self) -> dict[str, int]:
        """The full layers in each arm, from all to none: every ratio of 2^k - 1 to 1, and its mirror, 1:3."""
        layers = self.layers
        counts = {
            layers,
            3 * layers // 4,
            0,
            *(layers >> halvings for halvings in range(layers.bit_length())),
        }
        return {f"{layers - full} cheap : {full} full": full for full in sorted(counts, reverse=True)}

    def designs(self) -> dict[str, dict[str, Any]]:
        base = _BASE | {"steps": self.scaled(STEPS, least=2)} | self.settings
        base.setdefault("max_positions", base["max_length"])
        return {
            arm: base
            | {
                "decoder_mixer": ", ".join(
                    self.full if full else self.cheap for full in schedule(self.layers, n)
                )
            }
            for arm, n in self.counts.items()
        }

    def objective(self, corpus: Corpus, config: TrainingConfig, runtime: Runtime) -> Objective:
        assert isinstance(corpus, Text)
        return corpus.objective(config, runtime, repeats=True)

    def findings(self, results: Results) -> Findings:
        runs, left_out = trained(results)
        verdicts = [*self._verdicts(runs, results), *left_out]
        if not (every := scored(results)):
            return Findings("", verdicts, sweeps(results), self.caveats(results))
        first = every.first
        method = (
            f"Language models of {self.layers} layers, each {self.cheap} (cheap) or {self.full} (full), "
            f"are matched at about {first['parameters']:,} parameters. Each trains for {first['tokens']:,} "
            f"tokens of {first['corpus']['name']}. {self.tuning()}"
        )
        arms = {arm: every.where(arm=arm) for arm in self.counts if every.where(arm=arm)}
        losses = Series(
            "test loss", [self.counts[arm] for arm in arms], [mean_of(r, "loss") for r in arms.values()]
        )
        changes = against(log_losses(runs), next(iter(self.counts)), pooled=True)
        rows: list[list[Cell]] = [
            [
                *(arm, own.first["parameters"], own.first.run.config["rate"], mean_of(own, "loss")),
                *(changes[arm].as_change() if arm in changes else None, mean_of(own, "copying")),
            ]
            for arm, own in arms.items()
        ]
        columns = {"arm": "", "parameters": "", "rate": "", "test loss": ".3f"}
        columns |= {"against all full": "+.1%", "copying": ".1%"}
        note = (
            "Copying is the share of a passage's loss that is saved when it comes a second time in its row."
        )
        exhibits: list[Figure | Table] = [
            Lines("Loss by the number of full layers", "full layers", "test loss, nats a token", [losses]),
            Table("Quality", columns, rows, note),
            *self.costs(results),
            *curves(every),
            *sweeps(results),
        ]
        limits = [
            f"Rows have {first['training']['max_length']} tokens, and the state is small to match. Every "
            "other training row is one passage over and over, so that copying is learnt in a short run.",
            "Many recurrent layers have a short convolution, which helps most in a short run.",
        ]
        return Findings(method, verdicts, exhibits, limits + self.caveats(results))

    def _verdicts(self, runs: Results, results: Results) -> list[Verdict]:
        """Of the arm nearest to 3:1, the commonest published ratio."""
        dense, *_, cheap = self.counts
        mixed = next(arm for arm, full in self.counts.items() if full == max(1, self.layers // 4))
        copying = Results(run for run in runs if run["copying"] is not None).by_seed("copying")
        checks = [*self._overflow(results), *self._copying_checks(copying)]
        changes = against(log_losses(runs), mixed, pooled=True)
        verdicts = []
        for rival, claim in (dense, "full attention throughout"), (cheap, "cheap layers alone"):
            gain = changes[rival].times(-1).as_change() if rival in changes else None
            detail = f"The test loss of {mixed} differs from that of {rival} by {gain:+.1%}." if gain else ""
            judge = self.judge(results, (mixed, rival), *checks)
            verdicts.append(judge.direction(f"A hybrid beats {claim}.", gain, "below", detail, SOURCE))

        cheaply, fully = copying.get(cheap, {}), copying.get(dense, {})
        halfway = {seed: (share + fully[seed]) / 2 for seed, share in cheaply.items() if seed in fully}
        gap = paired(copying.get(mixed, {}), halfway)
        detail = (
            f"The share of loss that {mixed} saves is {gap:+.1%} from halfway between the two." if gap else ""
        )
        judge = replace(self.judge(results, (mixed, cheap), *checks), matters=COPYING_MATTERS)
        claim = "A few full layers restore most of the copying that cheap ones lack."
        verdicts.append(judge.direction(claim, gap, "above", detail, SOURCE))

        caches = {each.run.arm: each["long_cache"] for each in results.where(stage=SPEED)}
        if caches.get(dense) and mixed in caches:
            detail = f"{caches[mixed]:,} bytes against {caches[dense]:,}, at {LONG_CONTEXT:,} tokens."
            claim = f"{mixed} keeps {caches[mixed] / caches[dense]:.0%} of the cache of full attention."
            verdicts.append(Verdict(claim, "measured", detail))
        return verdicts

    def _overflow(self, results: Results) -> list[Check]:
        """A state with room for a vector of every token has nothing to forget, so full layers add nothing."""
        *_, cheap = self.counts
        timed, runs = results.where(stage=SPEED, arm=cheap), scored(results).where(arm=cheap)
        if not timed or not runs:
            return []
        room = round(timed.first["cache"] / (4 * runs.first["model"]["d_model"]))  # the cache is in fp32
        passage = runs.first["training"]["max_length"] // 2
        detail = f"The state of {cheap} has room for {room:,} tokens' vectors. A passage has {passage:,}."
        if passage > room:
            return [Check("ceiling", True, detail)]
        remedy = (
            f"More work would not help. Try --set max_length={2 << room.bit_length()}, or a smaller state."
        )
        return [Check("ceiling", False, detail, remedy)]

    def _copying_checks(self, copying: dict[str, dict[int, float]]) -> list[Check]:
        dense, *_, cheap = self.counts
        gap = paired(copying.get(dense, {}), copying.get(cheap, {}))
        checks = [
            control("Full attention must copy better than cheap layers alone", gap, "above", self.budget)
        ]
        if saved := {arm: fmean(each.values()) for arm, each in copying.items()}:
            harder = "More work would not help. Raise max_length with --set."
            checks.append(floor("copying", saved, 0.0, 1.0, self.budget.more_work, ".0%"))
            checks.append(ceiling("copying", saved, 0.0, 1.0, harder, ".0%"))
        return checks
