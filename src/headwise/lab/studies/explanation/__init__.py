"""Whether attention weights explain a choice."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from headwise.engine.hardware import Runtime
from headwise.lab.studies.cases import ModelStudy
from headwise.lab.studies.explanation import adversaries, measures
from headwise.lab.studies.explanation.tap import TappedSubject
from headwise.lab.studies.explanation.write_up import (
    AGREEMENT,
    ERASURE,
    FREE,
    SCOPES,
    SHARED,
    SHUFFLED,
    UNIFORM,
    write_up,
)
from headwise.lab.studies.findings import Findings
from headwise.lab.studies.judging import Budget
from headwise.lab.studies.study import Results, Run
from headwise.lab.studies.subject import Batch, open_subject

TEST_CASES, SHARED_STEPS = 64, 60
FITTED_AT_ONCE = 8  # cases in a step of the shared adversary


@dataclass(frozen=True, kw_only=True)
class Explanation(ModelStudy):
    name: ClassVar[str] = "explanation"
    question: ClassVar[str] = "Do attention weights explain a model's choices?"

    def grid(self, results: Results) -> list[Run]:
        arms = FREE, SHARED, ERASURE, SHUFFLED, UNIFORM
        return [Run(AGREEMENT), *(Run(arm, {"scope": scope}) for arm in arms for scope in SCOPES)]

    def estimate(self, run: Run, runtime: Runtime, folder: Path) -> float:
        subject = self._subject(runtime, folder)
        cases = subject.halves.test[: self._count]
        # This arm is estimated first, so it is the one to refuse a mechanism that has no attention weights.
        if run.arm == AGREEMENT:
            with torch.no_grad():
                subject.run(next(subject.batches(subject.cases(1))))
        step = (
            2.2 if run.config.get("scope") == SCOPES[0] else 1.3
        )  # only changed layers have a backward pass
        passes = {
            AGREEMENT: 6 + fmean(len(case.source or case.fed) for case in cases),
            ERASURE: step + len(measures.ORDERS) * len(measures.ERASED),
            FREE: step * adversaries.FREE_STEPS,
            SHARED: 2 + (1 + step) * self._steps * FITTED_AT_ONCE / len(cases),
        }
        return passes.get(run.arm, 2) * len(cases) * subject.pass_seconds()

    def measure(self, run: Run, runtime: Runtime, folder: Path) -> dict[str, Any]:
        """Each value is a list, with an entry for each test case."""
        subject, found = self._subject(runtime, folder), defaultdict(list)
        cases = subject.cases(self._count)
        if run.arm == AGREEMENT:
            for case in cases:
                for name, taus in measures.agreement(subject, case).items():
                    found[name].append(taus)
            return {**found, "layers": [tap.layer for tap in subject.taps], "task": subject.stored.task}
        measure = self._measure_of(run, subject)
        for batch in subject.batches(cases):
            for name, values in measure(batch).items():
                found[name] += values.tolist()
        return dict(found)

    def findings(self, results: Results) -> Findings:
        return write_up(results, self.model, self.data_name, Budget(self.scale))

    @property
    def _count(self) -> int:
        return self.scaled(TEST_CASES, least=2)

    @property
    def _steps(self) -> int:
        # The shared adversary gets at least as many steps as the free one that it is compared with.
        return self.scaled(SHARED_STEPS, least=adversaries.FREE_STEPS)

    def _subject(self, runtime: Runtime, folder: Path) -> TappedSubject:
        return cast(TappedSubject, open_subject(self.model, folder, runtime, TappedSubject))

    def _measure_of(self, run: Run, subject: TappedSubject) -> Callable[[Batch], dict[str, Tensor]]:
        random, scope = torch.Generator().manual_seed(run.seed), list(range(len(subject.taps)))
        scope = scope if run.config["scope"] == SCOPES[0] else scope[-1:]
        if run.arm == UNIFORM:
            return lambda batch: measures.uniform(subject, batch, scope)
        if run.arm != SHARED:
            measure = {
                ERASURE: measures.erasure,
                SHUFFLED: measures.shuffled,
                FREE: adversaries.for_each_case,
            }
            return lambda batch: measure[run.arm](subject, batch, scope, random)
        cases = subject.cases(self._steps * FITTED_AT_ONCE, fitting=True)
        starts = range(0, len(cases), FITTED_AT_ONCE)
        batches = [batch for at in starts for batch in subject.batches(cases[at : at + FITTED_AT_ONCE])]
        change = adversaries.for_all_cases(subject, batches, scope, self._steps, random)

        @torch.no_grad()
        def held_out(batch: Batch) -> dict[str, Tensor]:
            return measures.compared(subject.run(batch, change, scope), subject.run(batch), scope)

        return held_out
