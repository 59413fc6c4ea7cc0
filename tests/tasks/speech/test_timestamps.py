from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers.generation.logits_process import WhisperTimeStampLogitsProcessor

from headwise.tasks.speech.timestamps import Grammar, TimedStepper

EOS, FIRST, SIZE = 20, 22, 300  # the token between is <|notimestamps|>


@pytest.mark.parametrize("seed", range(20))
def test_the_rules_are_those_of_transformers(seed):
    torch.manual_seed(seed)
    config = SimpleNamespace(
        no_timestamps_token_id=FIRST - 1, eos_token_id=EOS, max_initial_timestamp_index=50
    )
    theirs, tokens = WhisperTimeStampLogitsProcessor(config, begin_index=1), [0]
    model = SimpleNamespace(advance=lambda _: logits.clone(), rewind=None)
    stepper = TimedStepper(model, Grammar(EOS, FIRST), [SIZE - FIRST - 1])
    while tokens[-1] != EOS and len(tokens) < 30:
        logits = torch.randn(1, SIZE) * 2 - torch.arange(SIZE) / 9
        wanted = theirs(torch.tensor([tokens]), logits.clone()).log_softmax(-1).topk(3)
        log_probs, ids = stepper.best(np.array([tokens[-1:]]), 3, np.array([FIRST - 1]))
        assert log_probs == pytest.approx(wanted.values.numpy(), abs=1e-4)
        assert ids.tolist() == wanted.indices.tolist()
        tokens.append(int(ids[0, len(tokens) % 3]))
    assert len(tokens) > 2
