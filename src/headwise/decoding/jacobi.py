"""Jacobi decoding (Santilli et al. 2023, arXiv 2305.10427): greedy search, several steps to a pass.

Each pass feeds the next token and guesses at those after it. What the model predicts after each guess is
the next pass's guess. Where a guess proves right, the step that follows it has been computed already.
"""

import numpy as np

from headwise.decoding.stepper import Stepper


class JacobiStepper:
    """Answers `best` as the stepper within it would, so the search is the usual one, with all of its rules.

    Rows move together: a pass is saved only when the guess of every row was right.
    """

    def __init__(self, stepper: Stepper, width: int, room: int) -> None:
        """A pass takes up to `width` tokens of each row, and never goes past `room` tokens in all."""
        self._stepper, self._width, self._room = stepper, width, room
        # The guesses that were fed beyond the search's own place, [rows, n], and the answer after each.
        self._guesses = np.zeros((0, 0), np.int64)
        self._log_probs, self._ids = np.zeros((0, 0, 1), np.float32), np.zeros((0, 0, 1), np.int64)
        self._question: tuple[int, list[int]] = 0, []
        self.passes = 0

    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        question = k, banned.tolist()
        if question != self._question or not np.array_equal(tokens, self._guesses[:, :1]):
            self._question = question
            self._run_pass(tokens, k, banned)
        answer = self._log_probs[:, 0], self._ids[:, 0]
        self._guesses, self._log_probs, self._ids = (
            self._guesses[:, 1:],
            self._log_probs[:, 1:],
            self._ids[:, 1:],
        )
        self._room -= tokens.shape[1]
        return answer

    def _run_pass(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> None:
        rows, given = tokens.shape
        guesses = tokens[:, -1:].repeat(min(self._width, self._room - given + 1), 1)
        if unused := self._guesses.shape[1]:
            self._stepper.rewind(unused)
            predicted = self._ids[:, : guesses.shape[1] - 1, 0]
            guesses[:, 1 : 1 + predicted.shape[1]] = predicted
        fed = np.concatenate([tokens[:, :-1], guesses], 1)
        wanted = np.broadcast_to(np.arange(fed.shape[1]) >= given - 1, fed.shape)
        self._log_probs, self._ids = (
            part.reshape(rows, -1, k) for part in self._stepper.best_at(fed, wanted, k, banned)
        )
        self._guesses, self.passes = guesses, self.passes + 1

    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        self._stepper.keep(rows, sentences)
        self._guesses, self._log_probs, self._ids = (
            self._guesses[rows],
            self._log_probs[rows],
            self._ids[rows],
        )
