"""Jacobi decoding gives what greedy search does, in fewer passes."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

import headwise
from headwise import HeadwiseError
from headwise.decoding.backends.cuda import CudaBackend
from headwise.decoding.beam import SearchConfig, Tokens, beam_search
from headwise.decoding.jacobi import JacobiStepper
from headwise.decoding.runner import Runner
from headwise.engine.hardware import Runtime
from headwise.tasks.loading import for_task, with_settings

MODELS = {
    "paper": {},
    "window": {"decoder_mixer": "sliding-window(window=3)", "positions": "rotary"},
    "recurrent": {"decoder_mixer": "ssru"},
    "short table": {"positions": "learned", "max_positions": 12},
}


def runtime(precision):
    return Runtime(torch.device("cpu"), precision, 1)


@pytest.mark.parametrize("engine", ["fp32", "int8", "graphs"])
@pytest.mark.parametrize("name", MODELS)
def test_it_finds_what_greedy_search_finds(random_model, name, engine):
    if (name, engine) == ("recurrent", "graphs"):
        pytest.skip("a recurrence is not graphed")
    stored, random = random_model(**MODELS[name]), Random(0)
    runner = Runner(stored.config, stored.weights, runtime("int8" if engine == "int8" else "fp32"))
    backend = CudaBackend(runner.model, runner.runtime) if engine == "graphs" else runner.backend
    for _ in range(6):
        sources = [random.choices(range(400), k=random.randint(1, 9)) for _ in range(random.randint(1, 4))]
        tokens = Tokens([0, 7][: random.randint(1, 2)], 2, stored.config.vocab_size, [1, 3])
        rules = {"min_length": random.choice([0, 1, 5]), "no_repeat_ngram": random.choice([None, 2])}
        greedy = SearchConfig(beam=1, max_length_extra=random.randint(0, 20), **rules)
        # A random model seldom ends, so the end is made a token that it writes.
        tokens = tokens._replace(eos=backend.search(sources, tokens, greedy)[0][0].tokens[-1])
        wanted = backend.search(sources, tokens, greedy)
        found = backend.search(sources, tokens, replace(greedy, jacobi=random.choice([1, 2, 5, 16])))
        for (ours,), (theirs,) in zip(found, wanted, strict=True):
            assert (ours.tokens, ours.ended) == (theirs.tokens, theirs.ended)
            assert ours.score == pytest.approx(theirs.score, abs=1e-4)


class Counting:
    """A model that writes 10, 11, 12... by the position alone, so that every guess of its own is right."""

    def __init__(self):
        self.fed = 0

    def best_at(self, tokens, places, k, banned):
        ids = 10 + self.fed + places.nonzero()[1][:, None]
        self.fed += tokens.shape[1]
        return np.zeros(ids.shape, np.float32), ids

    def rewind(self, count):
        self.fed -= count


def test_right_guesses_save_passes():
    stepper = JacobiStepper(Counting(), width=5, room=20)
    ((found,),) = beam_search(stepper, Tokens([0], 2, 99), np.array([20]), SearchConfig(beam=1))
    assert found.tokens == list(range(10, 30))
    assert stepper.passes == 8  # two for each six tokens: one to guess, and one to check


def test_the_command_gives_the_greedy_translation(cli, trained, corpus):
    greedy = cli("translate", trained, corpus[0], "--beam", 1)
    assert cli("translate", trained, corpus[0], "--jacobi", 4) == greedy and greedy[1]
    assert "no wider beam" in cli("translate", trained, corpus[0], "--jacobi", 4, "--set", "beam=2")[2]


def test_settings_that_cannot_be_honoured_are_named(trained, random_model):
    with pytest.raises(HeadwiseError, match="jacobi must be at most 16"):
        headwise.load(trained, settings={"jacobi": 17})
    with pytest.raises(HeadwiseError, match="passes is not for a model whose decoding is autoregressive"):
        headwise.load(trained, settings={"passes": 4})
    recurrent = with_settings(random_model(decoder_mixer="ssru"), {"jacobi": 4})
    assert "cannot take guesses back" in for_task(recurrent, runtime("fp32")).notices[0]
    assert not for_task(recurrent, runtime("int8")).notices
