"""Carry out a study: probe it, say what it will take, make the runs that are missing, and write it up."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from headwise import plugins
from headwise.engine.hardware import Runtime, choose_runtime
from headwise.errors import HeadwiseError
from headwise.files import atomic, checksum, write_json, write_text
from headwise.lab.studies.findings import Findings, Verdict
from headwise.lab.studies.folder import FORMAT_VERSION, REPORT, RESULTS, StudyFolder, as_json
from headwise.lab.studies.study import PREPARED, Result, Results, Run, Study
from headwise.lab.studies.workers import Workers, attempt, describe
from headwise.training.reporting import clock

GPU_SCALE = 8.0
# By default, a study of a large model is cut down to this much of one worker's time.
USUAL_MINUTES = 20
SCALES = 0.001, 10_000.0  # the least and the most


@dataclass(frozen=True)
class Conclusion:
    findings: Findings
    results: Results
    document: dict[str, Any]  # what `results.json` holds

    @property
    def failures(self) -> list[dict[str, Any]]:
        return [run for run in self.document["runs"] if run["status"] == "failed"]


def run_study(
    study: Study,
    out: Path,
    *,
    scale: float | None = None,
    minutes: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    command: str = "",
    say: Callable[[str], None] = lambda _: None,
    in_process: bool = False,
    report: bool = True,
) -> Conclusion:
    """`threads` is the number of workers on a CPU. `in_process` does without them, and their start-up."""
    _check_budget(scale, minutes)
    folder = StudyFolder(out)
    with _runtimes(study, device, precision, threads) as runtimes, folder.claimed():
        runtime = runtimes[0]
        usual = study.scale * (GPU_SCALE if runtime.device.type == "cuda" else 1)
        if minutes is None and scale is None and study.trains:
            scale = usual
        request: dict[str, Any] = {"study": study.name, "scale": scale, "minutes": minutes}
        request["precision"] = runtime.precision
        request |= {"plugins": {file.name: checksum(file) for file in plugins.loaded_files if file.exists()}}
        request |= study.identity()
        scale = folder.earlier_scale(request) or scale
        if scale is not None and folder.is_older_than(study.design):
            say(
                f"{study.name} at scale {scale:g}: its runs were all made already, by an earlier version of "
                "this study. They are judged again, and none is added. For new runs, choose another --out."
            )
            return _conclude(replace(study, scale=scale), folder.stored_runs(), out, command, report)
        folder.write_record(request, scale, study.design)
        if not (out / PREPARED).exists():
            with atomic(out / PREPARED) as partial:
                partial.mkdir()
                study.prepare(partial)
        if scale is None:
            if minutes is None:  # the model is the user's, and may be of any size
                scale = _scale_for(study, USUAL_MINUTES, runtimes[:1], folder, most=usual)
            else:
                scale = _scale_for(study, minutes, runtimes, folder, most=SCALES[1])
            folder.write_record(request, scale, study.design)
        study = replace(study, scale=scale)
        records = _Session(study, runtimes, folder, say).complete(in_process)
        return _conclude(study, records, out, command, report)


def _check_budget(scale: float | None, minutes: float | None) -> None:
    if scale is not None and minutes is not None:
        raise HeadwiseError("Give --scale or --minutes, not both.")
    if scale is not None and not SCALES[0] <= scale <= SCALES[1]:
        raise HeadwiseError(f"--scale must be from {SCALES[0]} to {SCALES[1]:,.0f}, not {scale}.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise HeadwiseError(f"--minutes must be above 0, not {minutes}.")


@contextmanager
def _runtimes(study: Study, device: str, precision: str, threads: int | None) -> Iterator[list[Runtime]]:
    """One for each worker. A run has one thread, so that its result does not depend on the machine's size."""
    usual = torch.get_num_threads()
    precision = study.precision if precision == "auto" else precision
    whole = choose_runtime(device, precision, threads, training=study.trains)
    if whole.device.type == "cpu":
        devices = [whole.device] * whole.threads
    else:
        every = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        devices = [whole.device] if ":" in device else every
    torch.set_num_threads(1)
    try:
        yield [replace(whole, device=each, threads=1) for each in devices]
    finally:
        torch.set_num_threads(usual)


class _Session:
    def __init__(
        self, study: Study, runtimes: Sequence[Runtime], folder: StudyFolder, say: Callable[[str], None]
    ) -> None:
        self.study, self.runtimes, self.folder, self.say = study, runtimes, folder, say
        self.records: dict[str, dict[str, Any]] = {}  # by key, of the runs that have ended
        self._estimates: dict[str, float] = {}

    def complete(self, in_process: bool) -> list[tuple[Run, dict[str, Any]]]:
        grid, pending = self.outlook()
        study, runtime, path = self.study, self.runtimes[0], self.folder.path
        if pending:
            with _refusing("this study"):
                study.verify(runtime, path)
        self._announce(grid, pending)
        with closing(Workers(study, self.runtimes, path)) as workers:
            while pending:
                stage = [run for run in pending if run.stage == pending[0].stage]
                here = ((run, attempt(study, run, runtime, path)) for run in stage)
                for ended, (run, outcome) in enumerate(here if in_process else workers.make(stage), 1):
                    self.records[run.key] = self.folder.write(run, outcome)
                    what = f"{outcome['status']}. {outcome['error']}" if "error" in outcome else "done"
                    count = f"{len(grid) - len(pending) + ended}/{len(grid)}"
                    self.say(f"[{count}] {run}, {clock(outcome['seconds'])}: {what}")
                grid, pending = self.outlook()
        return [(run, self.records[run.key]) for run in grid]

    def outlook(self) -> tuple[list[Run], list[Run]]:
        """The grid as far as it is known, and the part of it that is still to make."""
        grid: list[Run] = []
        settled = 0  # the study sees whole stages only, so that it chooses as it would with no interruption
        while True:
            results = _finished([(run, self.records[run.key]) for run in grid[:settled]])
            grid = list({run.key: run for run in self.study.grid(results)}.values())
            for run in grid:
                if run.key not in self.records and (record := self.folder.read(run)):
                    self.records[run.key] = record
            pending = [run for run in grid if run.key not in self.records]
            if settled >= len(grid):
                return grid, pending
            end = next((i for i in range(settled, len(grid)) if grid[i].stage != grid[settled].stage), None)
            if any(run.key not in self.records for run in grid[settled:end]):
                return grid, pending
            settled = end or len(grid)

    def seconds(self, runs: list[Run]) -> float:
        """By the clock, with each run given to the first worker that is free."""
        total = 0.0
        for stage in dict.fromkeys(run.stage for run in runs):
            loads = [0.0] * len(self.runtimes)
            for run in (run for run in runs if run.stage == stage):
                if run.alone:
                    total += self._estimate(run)
                else:
                    loads[loads.index(min(loads))] += self._estimate(run)
            total += max(loads)
        return total

    def _estimate(self, run: Run) -> float:
        key = json.dumps([run.arm, run.stage, run.config], sort_keys=True)
        if key not in self._estimates:
            with _refusing(repr(run.arm)):
                self._estimates[key] = self.study.estimate(run, self.runtimes[0], self.folder.path)
        return self._estimates[key]

    def _announce(self, grid: list[Run], pending: list[Run]) -> None:
        heading = f"{self.study.name} at scale {self.study.scale:g}: {len(grid)} runs"
        if not pending:
            self.say(f"{heading}, all made already.")
            return
        done = f", {len(grid) - len(pending)} made already" if len(pending) < len(grid) else ""
        workers = f"{len(self.runtimes)} × {self.runtimes[0]}"
        self.say(f"{heading}{done}. About {_duration(self.seconds(pending))} on {workers}.")


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    """Any error in a probe refuses the study, even a plug-in's crash."""
    try:
        yield
    except Exception as error:
        reason = str(error) if isinstance(error, HeadwiseError) else describe(error)
        raise HeadwiseError(f"Cannot run {what}, so nothing was started. {reason}") from error


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(2, round(seconds))} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def _scale_for(
    study: Study, minutes: float, runtimes: Sequence[Runtime], folder: StudyFolder, most: float
) -> float:
    """Time is nearly in proportion to the scale, so a few corrections find it."""
    scale = min(1.0, most)
    for _ in range(4):
        session = _Session(replace(study, scale=scale), runtimes, folder, lambda _: None)
        ratio = 60 * minutes / max(session.seconds(session.study.grid(Results())), 1e-3)
        if 0.95 < ratio < 1.05 or (ratio > 1 and scale == most):
            break
        scale = float(f"{min(max(scale * ratio, SCALES[0]), most):.2g}")
    return scale


def _finished(records: Sequence[tuple[Run, dict[str, Any]]]) -> Results:
    return Results(
        Result(run, record["values"], record["seconds"])
        for run, record in records
        if record["status"] == "finished"
    )


def _conclude(
    study: Study, records: list[tuple[Run, dict[str, Any]]], out: Path, command: str, report: bool
) -> Conclusion:
    results = _finished(records)
    nothing = Findings("", [Verdict(study.question, "not measured", "No run finished.")], [])
    findings = study.findings(results) if results else nothing
    document = {
        "format_version": FORMAT_VERSION,
        "study": study.name,
        "question": study.question,
        "command": command,
        "options": study.identity(),
        "scale": study.scale,
        "versions": {name: version(name) for name in ("headwise", "torch")},
        **asdict(findings),
        "exhibits": [{"kind": type(each).__name__.lower()} | asdict(each) for each in findings.exhibits],
        "runs": [record for _, record in records],
    }
    document = as_json(document)
    write_json(out / RESULTS, document)
    if report:
        from headwise.lab.studies.report import page  # Matplotlib is slow to import

        write_text(out / REPORT, page(findings, document))
    return Conclusion(findings, results, document)
