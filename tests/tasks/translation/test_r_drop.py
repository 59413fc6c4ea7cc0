"""R-Drop's loss, against the paper's formula in PyTorch's own functions."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from headwise import HeadwiseError
from headwise.data.tokens import OWN_FRAME, Sentences, TokenPairs
from headwise.engine.hardware import Runtime
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.tasks.settings import gather
from headwise.tasks.translation.objective import PairObjective, pair_loss
from headwise.tasks.translation.r_drop import CACHED, r_drop_loss
from headwise.tasks.translation.recipes import make_plan
from headwise.tasks.translation.sizing import Resources
from headwise.tasks.translation.streams import Stream
from headwise.training.config import TrainingConfig


def by_the_paper(logits, gold, smoothing, weight):
    first, second = logits.log_softmax(-1)
    size = logits.shape[2]
    target = torch.full_like(first, smoothing / (size - 1)).scatter(1, gold[:, None], 1 - smoothing)
    entropy = sum(F.cross_entropy(each, target, reduction="sum") for each in logits)
    divergence = sum(
        F.kl_div(*order, reduction="sum", log_target=True) for order in [(first, second), (second, first)]
    )
    likelihood = sum(F.cross_entropy(each, gold, reduction="sum") for each in logits)
    return (entropy + weight * divergence / 2) / 2, likelihood / 2


@pytest.mark.parametrize(("tokens", "size"), [(1, 2), (37, 5000), (40, CACHED + 1)])
@pytest.mark.parametrize(("smoothing", "weight"), [(0.0, 5.0), (0.1, 0.5)])
def test_the_loss_and_its_gradient_are_the_papers(tokens, size, smoothing, weight):
    torch.manual_seed(0)
    logits, gold = (3 * torch.randn(2, tokens, size)).requires_grad_(), torch.randint(size, [tokens])
    model = SimpleNamespace(logits=lambda hidden: hidden, config=SimpleNamespace(vocab_size=size))
    ours = r_drop_loss(model, logits, gold, smoothing, weight)
    theirs = by_the_paper(logits.double(), gold, smoothing, weight)
    torch.testing.assert_close(ours, tuple(each.float() for each in theirs), rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(0.3 * loss, logits)[0] for loss, _ in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def model_and_pairs(dropout):
    torch.manual_seed(0)
    shape = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 32, "d_ff": 64, "heads": 2}
    source, target = torch.randint(4, 50, [2, 3, 7])
    source[1, 4:] = target[0, 2:] = OWN_FRAME.pad
    return Transformer(ModelConfig(vocab_size=50, dropout=dropout, **shape)).train(), source, target


def test_with_no_dropout_it_is_the_plain_loss():
    model, *pairs = model_and_pairs(dropout=0.0)
    both = pair_loss(model, *pairs, 0.1, r_drop=5.0), pair_loss(model, *pairs, 0.1)
    torch.testing.assert_close(*both)
    gradients = [torch.autograd.grad(loss, list(model.parameters())) for loss, _ in both]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_the_two_passes_drop_different_units():
    model, *pairs = model_and_pairs(dropout=0.3)
    loss, likelihood = pair_loss(model, *pairs, 0.0, r_drop=5.0)
    assert loss > likelihood + 1


def test_a_mask_predict_model_is_refused():
    settings = gather(None, {"r_drop": 3.0, "decoding": "mask-predict"})
    with pytest.raises(HeadwiseError, match="r_drop is not for a mask-predict model"):
        make_plan(settings, 10**6, Runtime(torch.device("cpu"), "fp32", 1), 1)


def test_a_run_with_no_dropout_is_refused():
    settings = gather(None, {"r_drop": 3.0, "dropout": 0.0})
    with pytest.raises(HeadwiseError, match="this run has none"):
        make_plan(settings, 10**6, Runtime(torch.device("cpu"), "fp32", 1), 1)


def test_the_recipe_gives_it_dropout_even_in_a_first_epoch():
    def dropout(**given):
        settings = gather(None, {"steps": 20} | given)
        return make_plan(settings, 10**6, Runtime(torch.device("cpu"), "fp32", 1), 1).model.dropout

    assert dropout() == 0 < dropout(r_drop=3.0)


def test_a_budget_is_sized_for_half_the_updates():
    def steps(**given):
        resources = Resources(10**7, Runtime(torch.device("cpu"), "fp32", 1), 1, {"minutes": 60} | given)
        return resources.outlook(ModelConfig.preset("small")).steps

    assert steps(r_drop=3.0) == pytest.approx(steps() / 2)


def test_the_setting_reaches_the_objective():
    model, *_ = model_and_pairs(dropout=0.3)
    side = Sentences.of([[5, 6, 7, 2]] * 8)
    config = TrainingConfig(r_drop=5.0, label_smoothing=0.0)
    objective = PairObjective([Stream(TokenPairs(side, side, 1))], config, torch.device("cpu"), True)
    loss, likelihood = objective.loss(model, objective.batch(0)[0])
    assert loss > likelihood + 1
