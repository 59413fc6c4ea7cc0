from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers.generation.logits_process import WhisperTimeStampLogitsProcessor

from headwise.tasks.speech.timestamps import Grammar, TimedStepper

EOS, FIRST, SIZE = 20, 22, 300  # the token between is <|notimestamps|>


@pytest.mark.parametrize("seed", range(20))
def test_the_rules_are_those_of_transformers(seed):
    """Except that one timestamp stands for all, and words stay in the beam when it is likelier than they."""
    torch.manual_seed(seed)
    config = SimpleNamespace(
        no_timestamps_token_id=FIRST - 1, eos_token_id=EOS, max_initial_timestamp_index=50
    )
    theirs, tokens = WhisperTimeStampLogitsProcessor(config, begin_index=1), [0]
    model = SimpleNamespace(advance=lambda _: logits.clone(), rewind=None)
    stepper = TimedStepper(model, Grammar(EOS, FIRST), [SIZE - FIRST - 1])
    while tokens[-1] != EOS and len(tokens) < 30:
        logits = torch.randn(1, SIZE) * 2 - torch.arange(SIZE) / 9
        wanted = theirs(torch.tensor([tokens]), logits.clone())[0].softmax(-1)
        (log_probs,), (ids,) = stepper.best(np.array([tokens[-1:]]), SIZE, np.array([FIRST - 1]))
        chances = dict(zip(ids[log_probs > -np.inf].tolist(), np.exp(log_probs).tolist(), strict=False))
        times = [token for token in chances if token >= FIRST]
        assert ids[0] == wanted.argmax() or ids[0] >= FIRST
        assert (ids[0] >= FIRST) == (wanted[:FIRST].sum() == 0)
        assert times == ([FIRST + int(wanted[FIRST:].argmax())] if wanted[FIRST:].any() else [])
        if ids[0] < FIRST:
            assert [chances.get(token, 0) for token in range(FIRST)] == pytest.approx(
                wanted[:FIRST], abs=1e-5
            )
        tokens.append(int(ids[len(tokens) % min(3, len(chances))]))
    assert len(tokens) > 2
