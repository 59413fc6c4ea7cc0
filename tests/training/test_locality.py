"""The `local` start: heads that look at their neighbours, and columns that only the positions use."""

import pytest
import torch

import headwise
from headwise.data.tokens import Sentences, TokenPairs
from headwise.engine.hardware import Runtime
from headwise.model.config import ModelConfig
from headwise.model.folder import WEIGHTS
from headwise.pretrained.opening import open_model
from headwise.tasks.translation.objective import PairObjective
from headwise.tasks.translation.recipes import EXPORTABLE
from headwise.tasks.translation.streams import Stream
from headwise.training.config import TrainingConfig
from headwise.training.initialization import new_model
from headwise.training.ranks import Ranks
from headwise.training.updates import Updater

pytestmark = pytest.mark.usefixtures("no_curves")
SHAPE = EXPORTABLE | {"encoder_layers": 1, "decoder_layers": 1, "d_model": 128, "heads": 4, "vocab_size": 50}


def started(initialization, **changes):
    return new_model(ModelConfig(**SHAPE | changes), TrainingConfig(initialization=initialization))


def empty_columns(table):
    return (table == 0).all(0).nonzero().flatten().tolist()


@torch.no_grad()
@pytest.mark.parametrize(("stack", "offsets"), [("encoder", [-1, 1, -2, 2]), ("decoder", [-1, -2, -1, -3])])
@pytest.mark.parametrize("width", [128, 256])
def test_each_head_begins_by_looking_at_its_own_neighbour(stack, offsets, width):
    model, places = started("local", d_model=width), torch.arange(60)
    stack = getattr(model, stack)
    x = model.embed(places[None] % 50, "source") + stack.positions(places[None])
    query, key, _ = stack.blocks[0].mixer.project(stack.blocks[0].mixer_norm(x))
    looks_at = torch.einsum("thd,shd->hts", query[0], key[0]).argmax(2)
    assert (looks_at - places).mode(1).values.tolist() == offsets


@pytest.mark.parametrize(
    "changes",
    [{"kv_heads": 2}, {"heads": 16}, {"d_model": 8}, {"share_embeddings": False}, {"encoder_layers": 0}],
)
def test_it_fits_other_shapes(changes):
    model = started("local", **changes)
    for side in "source", "target":
        assert len(empty_columns(model.table(side))) == (0 if "d_model" in changes else 16)


def test_with_other_positions_it_is_the_identity_start():
    local, identity = (started(name, positions="rotary").state_dict() for name in ("local", "identity"))
    assert all(torch.equal(local[name], identity[name]) for name in identity)


@pytest.mark.parametrize("initialization", ["local", "identity"])
def test_the_columns_stay_empty_when_a_run_goes_on_or_is_adapted(corpus, toy, tmp_path, initialization):
    settings = toy | {"d_model": 32, "initialization": initialization}
    for steps in 20, 40:
        headwise.train(corpus, tmp_path / "model", steps=steps, settings=settings, quiet=True)
    headwise.train(corpus, tmp_path / "tuned", steps=10, from_model=tmp_path / "model", quiet=True)
    # A later stage is in its folder whether it was kept or rejected.
    tables = [open_model(path.parent).weights["tables.target.weight"] for path in tmp_path.rglob(WEIGHTS)]
    assert len({float(table.sum()) for table in tables}) == 3
    assert all(
        empty_columns(table) == ([0, 2, 16, 18] if initialization == "local" else []) for table in tables
    )


def test_rows_that_lora_adds_learn_and_leave_the_columns_empty():
    side, config = Sentences.of([[5, 6, 7, 2]] * 8), TrainingConfig(lora_rank=2)
    model, cpu = started("local"), torch.device("cpu")
    before = model.table("target").clone()
    objective = PairObjective([Stream(TokenPairs(side, side, 1))], config, cpu, True)
    new_rows = {"tables.target.weight": [6]}
    updater = Updater(model, objective, config, Runtime(cpu, "fp32", 1), Ranks(cpu), new_rows=new_rows)
    updater.gradients(0)
    updater.step(0.01)
    after = updater.weights()["tables.target.weight"]
    assert (after != before).any(1).nonzero().tolist() == [[6]]
    assert empty_columns(after) == empty_columns(before)
