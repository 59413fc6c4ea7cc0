"""Which heads matter, what they attend to, and what is gained by removing the rest."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch

from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.lab.studies.cases import ModelStudy
from headwise.lab.studies.findings import Findings
from headwise.lab.studies.heads import importance, smaller
from headwise.lab.studies.heads.importance import Unit, count_for
from headwise.lab.studies.heads.roles import roles
from headwise.lab.studies.heads.scores import scores
from headwise.lab.studies.heads.write_up import IMPORTANCE, RANDOM, ROLES, SAVING, TIMING, WHOLE, write_up
from headwise.lab.studies.judging import Budget
from headwise.lab.studies.study import Results, Run
from headwise.lab.studies.subject import Subject, open_subject
from headwise.pretrained.opening import open_model

SMALLER = "model"  # in the study's folder
SHARES = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6
RANDOM_ORDERS = 5
TEST_CASES, RANKING_CASES, TURNS = 128, 128, 10
DECODING_PASSES = 3  # what greedy search costs, roughly, beside a pass that is given the translation


@dataclass(frozen=True, kw_only=True)
class Heads(ModelStudy):
    name: ClassVar[str] = "heads"
    question: ClassVar[str] = "Which heads matter, and what do they attend to?"

    remove: float = 0.3  # the share of heads that the saved model lacks

    def __post_init__(self) -> None:
        if not 0 < self.remove < 1:
            raise HeadwiseError(f"--remove is a share of the heads, above 0 and below 1, not {self.remove}.")

    def grid(self, results: Results) -> list[Run]:
        runs = [Run(IMPORTANCE), *(Run(RANDOM, seed=1 + n) for n in range(RANDOM_ORDERS))]
        runs += [Run(WHOLE), Run(ROLES)]
        ranked, saved = list(results.where(arm=IMPORTANCE)), list(results.where(arm=SAVING))
        if results and not ranked:
            return runs
        runs.append(Run(SAVING, {"removed": ranked[0]["removed"] if ranked else []}, stage="saving"))
        if saved and "refusal" in saved[0].values:
            return runs
        return runs + [Run(TIMING, {"int8": int8}, stage="timing", alone=True) for int8 in (False, True)]

    def verify(self, runtime: Runtime, folder: Path) -> None:
        open_subject(self.model, folder, runtime).require_causal()

    def estimate(self, run: Run, runtime: Runtime, folder: Path) -> float:
        subject = open_subject(self.model, folder, runtime)
        importance.units_of(subject)
        tests, ranked = (min(count, len(subject.halves.test)) for count in self._counts)
        scoring = tests * (1 + DECODING_PASSES) if subject.stored.task == "translation" else tests
        passes = {
            IMPORTANCE: (len(SHARES) + 1) * scoring + 2 * ranked * self._furthest / importance.STEP,
            RANDOM: len(SHARES) * scoring,
            WHOLE: scoring,
            ROLES: tests,
            SAVING: 4 * smaller.TIMED_CASES,
            TIMING: 2 * (self._turns + 1) * smaller.TIMED_CASES * (1 if run.config.get("int8") else 2),
        }
        return passes[run.arm] * subject.pass_seconds()

    def measure(self, run: Run, runtime: Runtime, folder: Path) -> dict[str, Any]:
        subject = open_subject(self.model, folder, runtime)
        cases, units = subject.cases(self._counts[0]), importance.units_of(subject)
        if run.arm == WHOLE:
            return scores(subject, cases, []) | self._described(subject)
        if run.arm == ROLES:
            return {"layers": roles(subject, cases)}
        if run.arm == SAVING:
            off = [Unit(*unit) for unit in run.config["removed"]]
            return smaller.save_smaller(subject, cases, off, folder / SMALLER) | scores(subject, cases, off)
        if run.arm == TIMING:
            if run.config["int8"]:
                runtime = replace(runtime, device=torch.device("cpu"), precision="int8")
            models = subject.stored, open_model(folder / SMALLER)
            return smaller.time_both(models, subject.halves.test, runtime, self._turns)

        values: dict[str, Any] = {"units": units}
        if run.arm == RANDOM:
            order = importance.at_random(units, run.seed)
        else:
            ranking = subject.cases(self._counts[1], fitting=True)
            values["importance"], order = importance.by_importance(subject, ranking, units, self._furthest)
            values |= {
                "order": order,
                "removed": order[: count_for(self.remove, units)],
                "cases": len(ranking),
            }
        counts = sorted({count_for(share, units) for share in SHARES})
        return values | {
            "curve": [{"share": n / len(units)} | scores(subject, cases, order[:n]) for n in counts]
        }

    def findings(self, results: Results) -> Findings:
        return write_up(results, self.model, self.data_name, SMALLER, Budget(self.scale))

    @property
    def _counts(self) -> tuple[int, int]:
        return self.scaled(TEST_CASES, least=2), self.scaled(RANKING_CASES, least=2)

    @property
    def _turns(self) -> int:
        return min(self.scaled(TURNS, least=2), 4 * TURNS)

    @property
    def _furthest(self) -> float:
        return max(*SHARES, self.remove)

    def _described(self, subject: Subject) -> dict[str, Any]:
        """Chance is what always giving the commonest answer would score."""
        answers = Counter(token for case in subject.cases(self._counts[0]) for token in case.gold)
        labelled = all(case.gold for case in subject.halves.test)
        return {
            "chance": max(answers.values()) / answers.total(),
            "labelled": labelled,
            "task": subject.stored.task,
        }
