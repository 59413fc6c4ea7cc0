"""What later work adds to multi-head attention, kept apart so that multi_head.py is the paper's alone.

That is: norms on queries and keys, rotary and relative positions, patterns, weightings, masked heads and
recorded maps. A mechanism that subclasses multi-head attention takes this path too, since it has the hooks.
"""

from torch import Tensor, nn

from headwise.attention.mixer import Site
from headwise.attention.parts import Positions
from headwise.attention.reference import Heads
from headwise.attention.softmax import SoftmaxMixer
from headwise.attention.softmax.pooling import pool_heads
from headwise.attention.stores import State
from headwise.attention.trained import Trained
from headwise.engine.layers import Linear
from headwise.engine.rms_norm import RMSNorm
from headwise.engine.span import Span

_HOOKS_IN_A_LAYER = "rotate", "score_bias", "add_scores", "add_values"


def has_variants(site: Site) -> bool:
    acts_here = any(site.positions.defines(hook, Positions) for hook in _HOOKS_IN_A_LAYER)
    return acts_here or site.qk_norm or bool(site.parts or site.pattern or site.weightings)


def head_norm(site: Site) -> nn.Module:
    return RMSNorm(site.d_k, site.norm_eps) if site.qk_norm else nn.Identity()


class MultiHeadVariants(SoftmaxMixer):
    query_norm: nn.Module
    key_norm: nn.Module
    query_key_value: Linear
    output: Linear

    def project(self, x: Tensor) -> list[Tensor]:
        """The queries, and unless this is the cross form the keys and values."""
        raise NotImplementedError

    def project_memory(self, memory: Tensor) -> list[Tensor]:
        """The cross form's keys and values."""
        raise NotImplementedError

    def attend_with_variants(
        self, x: Tensor, span: Span, state: State, query: Tensor, *own: Tensor
    ) -> Tensor:
        """The joined heads, [B, T, H × d_v]. In self-attention, `own` holds the keys and values of x."""
        site, query = self.site, self.query_norm(query)
        if own:
            key, value = own
            query, key = site.positions.rotate(query, self.key_norm(key), span)
            self.store(span, state, key, value)
        if site.pattern is None:
            return self.finish(self.attend(query, span, state), x, span)
        return self.finish(self.attend_by_pattern(site.pattern, query, span, state), x, span)

    def store(self, span: Span, state: State, key: Tensor, value: Tensor) -> None:
        if self.site.pattern is None:
            state.extend(span, key, value)
        else:
            self.site.pattern.store(span, state, key, value)

    def start_from(self, trained: Trained) -> None:
        kv_heads = self.site.kv_heads or self.site.heads
        if kv_heads == (trained.site.kv_heads or trained.site.heads):
            return  # the old weights fit as they are
        if trained.fits(getattr(self, "query_key_value", None), kv_heads):  # a subclass may have another
            pooled = pool_heads(trained, self.site)
            trained.assign(self.query_key_value, pooled.query, pooled.key, pooled.value)
            self.output.weight.copy_(pooled.output.movedim(0, 1).flatten(1))

    def reference_heads(self, x: Tensor, memory: Tensor | None = None) -> Heads:
        query, key, value = self.project(x) + ([] if memory is None else self.project_memory(memory))
        return Heads.split(self.site, x, self.query_norm(query), self.key_norm(key), value)
