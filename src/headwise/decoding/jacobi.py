"""Jacobi decoding (Santilli et al. 2023, arXiv 2305.10427): greedy search, several steps to a pass.

Each pass feeds the next token and guesses at those after it. What the model predicts after each guess is
the next pass's guess. Where a guess proves right, the step that follows it has been computed already.
"""

from typing import Any, NamedTuple

import numpy as np

from headwise.decoding.stepper import Stepper


class _Ahead(NamedTuple):
    """The guesses that were fed beyond the search's own place, and the answer after each."""

    guesses: np.ndarray  # [rows, n]
    log_probs: np.ndarray  # [rows, n, k]
    ids: np.ndarray

    def taken(self, index: Any) -> "_Ahead":
        return _Ahead(*(part[index] for part in self))


class JacobiStepper:
    """Answers `best` as the stepper within it would, so the search is the usual one, with all of its rules.

    Rows move together: a pass is saved only when the guess of every row was right.
    """

    def __init__(self, stepper: Stepper, width: int, room: int) -> None:
        """A pass takes up to `width` tokens of each row, and never goes past `room` tokens in all."""
        self._stepper, self._width, self._room = stepper, width, room
        self._ahead = _Ahead(np.zeros((0, 0)), np.zeros((0, 0, 1)), np.zeros((0, 0, 1)))
        self._question: tuple[int, list[int]] = 0, []
        self.passes = 0

    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        question = k, banned.tolist()
        if question != self._question or not np.array_equal(tokens, self._ahead.guesses[:, :1]):
            self._question = question
            self._run_pass(tokens, k, banned)
        answer = self._ahead.log_probs[:, 0], self._ahead.ids[:, 0]
        self._ahead = self._ahead.taken(np.s_[:, 1:])
        self._room -= tokens.shape[1]
        return answer

    def _run_pass(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> None:
        rows, given = tokens.shape
        guesses = tokens[:, -1:].repeat(min(self._width, self._room - given + 1), 1)
        if unused := self._ahead.guesses.shape[1]:
            self._stepper.rewind(unused)
            predicted = self._ahead.ids[:, : guesses.shape[1] - 1, 0]
            guesses[:, 1 : 1 + predicted.shape[1]] = predicted
        fed = np.concatenate([tokens[:, :-1], guesses], 1)
        wanted = np.broadcast_to(np.arange(fed.shape[1]) >= given - 1, fed.shape)
        answers = self._stepper.best_at(fed, wanted, k, banned)
        self._ahead = _Ahead(guesses, *(part.reshape(rows, -1, k) for part in answers))
        self.passes += 1

    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        self._stepper.keep(rows, sentences)
        self._ahead = self._ahead.taken(rows)
