"""What a study is: a grid of runs, a measure of each, and what follows from the results."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from headwise.lab.studies.findings import Findings

if TYPE_CHECKING:
    from headwise.engine.hardware import Runtime

PREPARED = "prepared"  # in a study's folder: what `Study.prepare` wrote


@dataclass(frozen=True)
class Run:
    """One measurement. `config` is JSON, and holds all that sets it apart from the rest of its arm."""

    arm: str
    config: dict[str, Any] = field(default_factory=dict)
    seed: int = 1
    stage: str = "main"
    alone: bool = False  # a timing, beside which nothing else may run

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        numbers = [f"{name} {value:g}" for name, value in self.config.items() if type(value) in (int, float)]
        return f"{self.arm} ({', '.join([self.stage, f'seed {self.seed}', *numbers[-3:]])})"


@dataclass(frozen=True)
class Result:
    run: Run
    values: dict[str, Any]  # what `Study.measure` gave, as JSON holds it
    seconds: float = 0.0

    def __getitem__(self, name: str) -> Any:
        return self.values[name]


class Results:
    """The runs that have finished, in the grid's order. Any run may be missing, since any may fail."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self._results = list(results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def first(self) -> Result:
        return self._results[0]

    def where(self, *, stage: str | None = None, arm: str | None = None, **config: Any) -> "Results":
        return Results(
            result
            for result in self
            if stage in (None, result.run.stage)
            and arm in (None, result.run.arm)
            and all(result.run.config.get(name) == value for name, value in config.items())
        )

    def by_seed(self, value: str | Callable[[Result], float]) -> dict[str, dict[int, float]]:
        """One figure for each arm and seed, as the statistics take them."""
        samples: dict[str, dict[int, float]] = {}
        for result in self:
            figure = result[value] if isinstance(value, str) else value(result)
            samples.setdefault(result.run.arm, {})[result.run.seed] = figure
        return samples


@dataclass(frozen=True, kw_only=True)
class Study(ABC):
    """A subclass is a frozen dataclass too, whose fields are its options. Each worker gets a copy."""

    name: ClassVar[str]  # the command's
    question: ClassVar[str]  # the report's heading
    trains: ClassVar[bool] = True  # if not, it examines a model, and may be given int8
    precision: ClassVar[str] = "auto"  # what `--precision auto` stands for
    # Raise it when the same options come to mean other runs. A folder from before is then only reported.
    design: ClassVar[int] = 1

    scale: float = 1.0  # multiplies the work, which is counted in tokens or cases and never by the clock

    def scaled(self, count: float, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    def identity(self) -> dict[str, Any]:
        """What must be the same for a command to resume a folder. Add a checksum of any files."""
        return {name: value for name, value in asdict(self).items() if name != "scale"}

    def prepare(self, into: Path) -> None:  # noqa: B027 (most studies need nothing)
        """Write what the runs share, whatever the scale. It is called once; `into` becomes `PREPARED`."""

    def verify(self, runtime: "Runtime", folder: Path) -> None:  # noqa: B027
        """Before any run is made, refuse a study whose result would mean nothing."""

    @abstractmethod
    def grid(self, results: Results) -> list[Run]:
        """Every run, stage after stage. It is asked again when a stage ends, so a later one may depend on
        an earlier one's results. Until then, guess: the guesses are probed, and never run."""

    @abstractmethod
    def estimate(self, run: Run, runtime: "Runtime", folder: Path) -> float:
        """The run's seconds, from a brief probe. A HeadwiseError refuses the grid before anything trains.

        It is asked once for each arm and config, and again for each scale that `--minutes` tries.
        """

    @abstractmethod
    def measure(self, run: Run, runtime: "Runtime", folder: Path) -> dict[str, Any]:
        """Make the run, on one thread or one GPU, and give JSON. `folder` is the study's `--out`."""

    @abstractmethod
    def findings(self, results: Results) -> Findings:
        """At least one run has finished."""
