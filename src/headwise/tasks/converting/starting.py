"""The weights that a converted model starts from, fitted one layer at a time to what the original does."""

from collections.abc import Collection, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.attention import Linear, Mixer, Stores, Trained
from headwise.attention.softmax.multi_head import MultiHeadAttention
from headwise.attention.trained import damped
from headwise.engine.exact import without_autocast
from headwise.engine.roles import parameter_roles
from headwise.engine.span import Context
from headwise.errors import HeadwiseError, damaged_weights
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.tasks.converting.passes import mixers_of, read_rows, relative_error, span_of, watching

REFIT_DAMPINGS = 1e-4, 1e-2, 0.1, 1.0


@torch.no_grad()
def with_new_layers(
    config: ModelConfig, weights: Mapping[str, Tensor], layers: Collection[int], seed: int
) -> Transformer:
    """The attention of these layers starts at random, as does any weight that the original lacks."""
    model = Transformer(config, {})
    renewed = tuple(f"decoder.blocks.{layer}.mixer." for layer in layers)
    kept = {
        name: weights[name]
        for name, tensor in model.state_dict().items()
        if name in weights and weights[name].shape == tensor.shape and not name.startswith(renewed)
    }
    torch.manual_seed(seed)
    for name, parameter, role in parameter_roles(model):
        if name not in kept and role.start is not None:
            (torch.nn.init.zeros_ if role.ends_branch else role.start)(parameter)
    model.load_state_dict(kept, strict=False, assign=True)
    return model


def fit_layers(
    model: Transformer, original: Transformer, layers: Collection[int], rows: Tensor, inherits: bool
) -> list[float]:
    """Fit each new layer to the one that it replaces, as the original reads `rows`. Gives their errors.

    Unless it `inherits` the old weights, only its output projection is fitted.
    """
    mixers, context, errors = mixers_of(model.eval()), Context(), []

    @torch.no_grad()
    def fit(old: Mixer, x: Tensor, y: Tensor) -> None:
        if not y.isfinite().all():
            raise damaged_weights()
        new = mixers[old.site.layer]
        if inherits:
            _take_what_fits(new, old)
            if type(old) is MultiHeadAttention and old.site.heads == new.site.heads:
                _start_from(new, Trained.observe(old, x))
        errors.append(float(relative_error(_refit_output(new, x, y, context), y[:1])))

    with watching(original, layers, fit):
        read_rows(original, rows)
    return errors


def _take_what_fits(new: Mixer, old: Mixer) -> None:
    own = new.state_dict()
    for name, tensor in old.state_dict().items():
        if name in own and own[name].shape == tensor.shape:
            own[name].copy_(tensor)


def _start_from(new: Mixer, trained: Trained) -> None:
    with without_autocast(trained.inputs.device):
        if trained.fits(projection := getattr(new, "query_key_value", None), trained.site.heads):
            assert projection is not None
            trained.assign(projection, trained.query, trained.key, trained.value)
        if start_from := getattr(new, "start_from", None):
            start_from(trained)


def _refit_output(new: Mixer, x: Tensor, wanted: Tensor, context: Context) -> Tensor:
    """Whatever its heads now give, least squares finds the last projection that makes the most of them.

    The first row is left out, to choose how far to trust the fit. Gives the new output for that row.
    """
    last = [each for each in new.modules() if isinstance(each, Linear) and each.roles["weight"].ends_branch]
    calls: list[tuple[Tensor, Tensor]] = []
    hooks = [each.register_forward_hook(lambda _, given, y: calls.append((given[0], y))) for each in last]
    found = new(x, span_of(x, context), new.new_state(Stores()))
    for hook in hooks:
        hook.remove()
    if not found.isfinite().all():
        raise HeadwiseError(
            f"The new attention of layer {new.site.layer} gives NaN or infinity from the old weights. "
            "Try --precision fp32, or --random-start."
        )
    if len(last) != 1 or len(calls) != 1 or calls[0][1] is not found:
        return found[:1]
    with without_autocast(x.device):
        (output,), errors = last, wanted.float() - found.float()
        heads = F.pad(calls[0][0].float(), (0, 1), value=float(output.bias is not None))
        seen = heads[1:].flatten(0, 1)
        gram, met = seen.T @ seen, seen.T @ errors[1:].flatten(0, 1)
        changes = [torch.linalg.solve(damped(gram, damping), met) for damping in REFIT_DAMPINGS]
        change = min([torch.zeros_like(met), *changes], key=lambda each: (errors[0] - heads[0] @ each).norm())
        output.weight.add_(change[:-1].T)
        if output.bias is not None:
            output.bias.add_(change[-1])
        return found[:1] + heads[:1] @ change
