"""The training loop: when to update, validate, save and stop.

Every decision follows from `Progress`, which all ranks share and checkpoints store. So ranks never
disagree, and a resumed run decides as an unbroken one would.
"""

import math
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Protocol

from torch import Tensor

from headwise.errors import HeadwiseError
from headwise.model.folder import WEIGHTS
from headwise.training.checkpoints import OPTIMIZER, Progress
from headwise.training.run_folder import RunFolder
from headwise.training.schedule import learning_rate
from headwise.training.updates import Phased, Revisable, Updater

if TYPE_CHECKING:
    from headwise.training.reporting import Reporter

MAX_SKIPPED_IN_A_ROW = 10
MAX_VALIDATION_SHARE = 0.05  # of a budget in minutes, once the cost of validating is known
MIN_GAIN = 0.002  # the share by which validation loss must fall to count as better


class Validator(Protocol):
    """What a task makes of trained weights."""

    def validate(self, weights: Mapping[str, Tensor]) -> dict[str, float]:
        """Scores on held-out data, `loss` among them."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, and a checkpoint holds all of it."""


class Diverged(HeadwiseError):
    """The loss left all bounds, as it would again with the same settings."""


class Loop:
    """The updates and their schedule, with nothing validated or saved: all that the lab's short runs need."""

    def __init__(self, updater: Updater, reporter: "Reporter") -> None:
        self.updater, self.reporter = updater, reporter
        self.config, self.ranks = updater.config, updater.ranks
        self.progress = Progress()
        self._phased = updater.objective if isinstance(updater.objective, Phased) else None
        self._signalled = self._signalled_anywhere = False
        self._clock = monotonic()

    def advance(self, updates: int) -> None:
        """Make this many more. The time since the last of them is not counted as training."""
        self._clock = monotonic()
        for _ in range(updates):
            self._update()
            self.progress.update_seconds += self._tick()

    def _done(self) -> float:
        """The share of the budget that is spent; 0 if there is none."""
        if self.config.minutes:
            budget = 60 * self.config.minutes
            return self.progress.seconds / max(budget - self.progress.closing_seconds, budget / 2)
        return self.progress.step / self.config.steps if self.config.steps else 0.0

    def _tick(self) -> float:
        """Advance the run's clock by the leader's, and learn whether any rank has had a signal."""
        before, self._clock = self._clock, monotonic()
        elapsed, signals = self.ranks.sum(self._clock - before if self.ranks.leads else 0, self._signalled)
        self.progress.seconds += elapsed
        self._signalled_anywhere = signals > 0
        return elapsed

    def _update(self) -> None:
        progress, d_model = self.progress, self.updater.model.config.d_model
        rate = learning_rate(self.config, d_model, progress.step + 1, self._done(), progress.plateaus)
        if self._phased is not None:
            self._phased.reach(self._done())
        loss, tokens = self.updater.gradients(progress.step)
        progress.step += 1
        if not loss < 2 * self._untrained_loss():  # NaN fails this too
            self._skip(loss, rate)
            return
        self.updater.step(rate)
        progress.first_loss, progress.skipped_in_a_row = progress.first_loss or loss, 0
        progress.tokens += tokens
        progress.unlogged = [progress.unlogged[0] + loss * tokens, progress.unlogged[1] + tokens]
        if progress.step == 1 or progress.step % max(10, 10 ** int(math.log10(progress.step) - 2)) == 0:
            self._log(loss=progress.unlogged[0] / progress.unlogged[1], learning_rate=rate)
            progress.unlogged = [0.0, 0.0]

    def _untrained_loss(self) -> float:
        """The first loss, or that of guessing if it is higher: a trained model's can vary many times over."""
        return max(self.progress.first_loss or math.inf, math.log(self.updater.model.config.vocab_size))

    def _skip(self, loss: float, rate: float) -> None:
        progress = self.progress
        progress.skipped += 1
        progress.skipped_in_a_row += 1
        if progress.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise self._diverged(f"{MAX_SKIPPED_IN_A_ROW} updates in a row, at a rate of {rate:.3g}", loss)
        if progress.skipped_in_a_row == 1:
            self.reporter.say(f"Skipping update {progress.step:,}: its loss is {_show_loss(loss)}.")

    def _diverged(self, where: str, loss: float) -> Diverged:
        return Diverged(
            f"Training diverged by step {self.progress.step:,}: the loss was {_show_loss(loss)} in {where}. "
            "Train into a new --out with a lower learning_rate, or with --precision fp32."
        )

    def _log(self, **values: float) -> None:
        progress = self.progress
        entry = {"step": progress.step, "seconds": round(progress.seconds, 2), "tokens": progress.tokens}
        progress.history.append(entry | values)


class Trainer(Loop):
    def __init__(
        self, updater: Updater, validator: Validator | None, folder: RunFolder, reporter: "Reporter"
    ) -> None:
        """Only the leader needs a validator."""
        super().__init__(updater, reporter)
        self.validator, self.folder, self.checkpoints = validator, folder, folder.checkpoints
        self._revisable = updater.objective if isinstance(updater.objective, Revisable) else None
        self._revision: dict[str, Tensor] = {}

    def run(self, trained: bool = False) -> Progress:
        """Train to the end, from the newest checkpoint if there is one, and publish the final model.

        A model that is already `trained` is validated first, as the one to beat.
        """
        self._resume()
        progress = self.progress
        next_save = progress.seconds + self.config.checkpoint_seconds
        with self.reporter.if_slow("Compiling kernels for this machine. Later runs will reuse them."):
            self.updater.warm_up()
        self._clock = monotonic()
        if trained and not progress.step:
            self._validate_start()
        with self._catching_signals():
            while not self._finished():
                self._update()
                progress.update_seconds += self._tick()
                self._keep_for_average()
                if self._validation_due():
                    self._validate_and_keep()
                self._revise_if_due()
                self.reporter.show(progress, self._done())
                if self._signalled_anywhere or progress.seconds >= next_save:
                    self._save()
                    # However slow the disk, saving takes no more than a fiftieth of the time.
                    wait = max(self.config.checkpoint_seconds, 50 * self._tick())
                    next_save = progress.seconds + (wait if self.config.checkpoint_seconds else 0)
                    if self._signalled_anywhere:
                        raise Interrupted(f"Stopped at step {progress.step:,}. The same command resumes.")
        self._conclude()
        return progress

    def _resume(self) -> None:
        step = self.ranks.lead(lambda: self.checkpoints.newest_intact(self.reporter.say))
        if step is not None:
            self.progress = self.checkpoints.progress(step)
            self.updater.load(*(self.checkpoints.tensors(step, name) for name in (WEIGHTS, OPTIMIZER)))
            self._adopt_revision()
            self.reporter.say(f"Resuming from step {step:,}.")

    def _revise_if_due(self) -> None:
        objective, step, done = self._revisable, self.progress.step, self._done()
        if objective is None or self._finished() or not objective.is_due(step, done):
            return
        weights = self.updater.weights()

        def revise() -> None:
            self._revision = objective.revise(weights, step, done, self.reporter.say)

        self.ranks.lead(revise)
        self._save()  # which is also how the other ranks come by it
        self._adopt_revision()
        self._tick()

    def _adopt_revision(self) -> None:
        self._revision = self.checkpoints.revision(self.progress.step)
        if self._revisable is not None:
            self._revisable.adopt(self._revision)

    def _finished(self) -> bool:
        if self.config.has_budget:
            return self._done() >= 1
        return self.progress.plateaus_in_a_row >= self.config.patience

    def _validation_due(self) -> bool:
        config, progress = self.config, self.progress
        if config.has_budget and self._finished():
            return False  # the final model is about to be validated
        if config.validate_every or not config.has_budget:
            return progress.step % (config.validate_every or 1000) == 0
        # Often enough to draw a curve, and seldom enough to cost little.
        times = config.minutes * 0.7 if config.minutes else (config.steps or 0) / 200
        times = min(max(round(times), 2), 40)
        if config.minutes and progress.closing_seconds:
            times = min(times, MAX_VALIDATION_SHARE * 60 * config.minutes // progress.closing_seconds)
        return self._done() * times >= progress.validations + 1

    def _validate(self, weights: Mapping[str, Tensor]) -> float:
        scores = self.ranks.lead(lambda: self.validator and self.validator.validate(weights))
        if not scores["loss"] < 10 * self._untrained_loss():
            raise self._diverged("validation", scores["loss"])
        self.progress.closing_seconds = self._tick()
        self.progress.validations += 1
        self._log(**{f"valid_{name}": value for name, value in scores.items()})
        self.reporter.validated(self.progress)
        return scores["loss"]

    def _validate_start(self) -> None:
        progress, weights = self.progress, self.updater.weights()
        progress.start_loss = progress.best_loss = self._validate(weights)
        progress.validations = 0
        if not self.config.has_budget:
            self._snapshot(weights)

    def _validate_and_keep(self) -> None:
        progress, weights = self.progress, self.updater.weights()
        loss = self._validate(weights)
        if progress.best_loss is None or loss < progress.best_loss * (1 - MIN_GAIN):
            progress.best_loss, progress.plateaus_in_a_row = loss, 0
            if not self.config.has_budget:
                self._snapshot(weights)
        else:
            progress.plateaus += 1
            progress.plateaus_in_a_row += 1
        if self.config.has_budget or not progress.plateaus_in_a_row:
            self.ranks.lead(lambda: self.folder.publish(weights))  # so that a stopped run can be used
        self.ranks.lead(lambda: self.reporter.write_metrics(progress))
        self._tick()

    def _keep_for_average(self) -> None:
        """Take snapshots at equal spacings back from the end of the budget."""
        config = self.config
        to_come = config.average_last - 1 - len(self.progress.snapshots)
        if config.has_budget and to_come > 0 and self._done() >= 1 - to_come * config.average_spacing - 1e-9:
            self._snapshot(self.updater.weights())

    def _snapshot(self, weights: Mapping[str, Tensor]) -> None:
        progress = self.progress
        if progress.step not in progress.snapshots:
            self.ranks.lead(lambda: self.checkpoints.save_snapshot(progress.step, weights))
            progress.snapshots = [*progress.snapshots, progress.step][-self.config.average_last :]

    def _save(self) -> None:
        weights = self.ranks.collect(self.updater.changing().items())
        optimizer = self.ranks.collect(self.updater.optimizer_state())
        self.ranks.lead(lambda: self.checkpoints.save(self.progress, weights, optimizer, self._revision))
        self.ranks.lead(lambda: self.reporter.write_metrics(self.progress))

    def _conclude(self) -> None:
        """With a budget the model is the last weights, and without one the best; or a mean of such."""
        progress, weights = self.progress, self.updater.weights()
        if progress.snapshots:
            if self.config.has_budget:
                self._snapshot(weights)
            weights = self.checkpoints.average(progress.snapshots) if self.ranks.leads else {}
        loss = self._validate(weights)
        if loss >= (progress.start_loss or progress.first_loss or math.inf):
            rival = "an untrained one" if progress.start_loss is None else "the one that it began as"
            self.reporter.say(f"Warning: by its validation loss, this model is no better than {rival}.")
        elif loss > 1.1 * (progress.best_loss or math.inf):
            self.reporter.say(
                f"Warning: validation loss rose from {progress.best_loss:.2f} to {loss:.2f}, so the model "
                "may be overfitted. With neither --minutes nor --steps, the best weights are kept."
            )
        self.ranks.lead(lambda: self.folder.publish(weights))
        self.ranks.lead(lambda: self.reporter.write_all(progress))

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Let Ctrl-C and SIGTERM wait for the end of an update. A second Ctrl-C does not wait."""

        def note(number: int, _: object) -> None:
            if self._signalled and number == signal.SIGINT and self.ranks.count == 1:
                raise KeyboardInterrupt
            self._signalled = True

        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        usual = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)


def _show_loss(loss: float) -> str:
    return "NaN" if math.isnan(loss) else f"{loss:.3g}"
