"""The catalogue's checks prove each mechanism on a CPU. These carry that proof over to the device."""

import numpy as np
import pytest
import torch

from headwise import ModelConfig, registry
from headwise.attention.parts import broken
from headwise.decoding.runner import Runner
from headwise.decoding.stepper import PADDING
from headwise.engine.hardware import choose_runtime
from headwise.engine.span import Context
from headwise.lab.conformance.specimen import Trial
from headwise.model.transformer import Transformer
from headwise.training.devices import training_runtime

pytestmark = pytest.mark.gpu

every_entry = pytest.mark.parametrize("entry", registry.entries(), ids=lambda entry: entry.name)
TOLERANCES = {"fp32": 1e-3, "bf16": 0.08, "fp16": 0.01}


def small_model(entry, **changes):
    options = entry.card.small[0] if entry.card else ""
    settings = {"vocab_size": 30, "norm_placement": "pre", "activation": "silu"} | changes
    trial = Trial.of(entry, f"{entry.name}({options})", settings)
    depth = max(2, len(registry.layers(trial.settings.get("decoder_mixer", "multi-head"))))
    layers = {"decoder_layers": depth} | trial.settings | {"encoder_layers": 2 * (trial.forms != ("causal",))}
    torch.manual_seed(0)
    return Transformer(ModelConfig(**layers))


def outputs_and_gradients(model, runtime, length):
    random = torch.Generator().manual_seed(0)
    source, target = torch.randint(30, (2, 2, length), generator=random).to(runtime.device)
    real = (torch.arange(length) < torch.tensor([[length], [length // 2]])).to(runtime.device)
    model.to(runtime.device).zero_grad()
    sources = (source, real.flip(0)) if model.config.encoder_layers else (None, None)
    with runtime.autocast():
        hidden = model.decode(*sources, target, real, context := Context())
        loss = model.loss(hidden, target.roll(-1, 1)[real], 0.0)[0] / len(hidden) + sum(context.losses)
    loss.backward()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    return hidden.detach().float().cpu(), torch.cat(gradients).cpu()


def median_error(found, wanted):
    """The median over tokens, since rounding may change which keys or experts a token chooses."""
    assert found.isfinite().all()
    return ((found - wanted).norm(dim=-1) / wanted.norm(dim=-1)).median()


def compare_passes(model, device, precision, length):
    wanted, found = (
        outputs_and_gradients(model, training_runtime(*place, None), length)
        for place in (("cpu", "fp32"), (device, precision))
    )
    assert median_error(found[0], wanted[0]) < TOLERANCES[precision]
    assert median_error(found[1], wanted[1]) < 4 * TOLERANCES[precision]


@pytest.mark.parametrize("precision", TOLERANCES)
@every_entry
def test_outputs_and_gradients_are_the_cpus(device, entry, precision):
    compare_passes(small_model(entry).eval(), device, precision, 46)


@pytest.mark.parametrize("name", ["soft-cap", "sink-logits"])
def test_flex_attention_gives_the_cpus_outputs_and_gradients(device, name):
    compare_passes(small_model(registry.find(name), d_model=64), device, "bf16", 1100)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@every_entry
def test_decoding_gives_the_cpus_logits(device, entry, precision):
    model = small_model(entry)
    if broken(model.decoder, "chunks"):
        pytest.skip("it has no cache")
    sources = [[*range(3, 22)], [*range(4, 10)]] if model.config.encoder_layers else None
    tokens = np.random.default_rng(0).integers(30, size=(4, 40))

    def logits(*place):
        runner = Runner(model.config, model.state_dict(), choose_runtime(*place, None, training=False))
        with runner.start(sources, 4, 40) as stepper:
            stepper.advance(np.array([tokens[0, :11], [PADDING] * 9 + [*tokens[1, :2]]]))
            stepper.keep(np.array([0, 0, 1, 1]))
            steps = []
            for column in tokens.T[11:]:
                steps.append(stepper.advance(column[:, None]).float().cpu())
                stepper.keep(np.array([1, 0, 3, 3]))
        return torch.cat(steps)

    assert median_error(logits(device, precision), logits("cpu", "fp32")) < TOLERANCES[precision]
