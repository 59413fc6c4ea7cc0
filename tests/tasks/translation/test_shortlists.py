"""Making a shortlist, keeping it in a model's folder, and translating with it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import headwise
from headwise.decoding.beam import SearchConfig, Tokens
from headwise.decoding.runner import Runner
from headwise.decoding.shortlist import Shortlist
from headwise.engine.hardware import Runtime
from headwise.engine.vector.targets import host_targets
from headwise.errors import HeadwiseError
from headwise.model.folder import WEIGHTS, read_tensors, save_tensors, write_tensors
from headwise.model.screen import SHORTLIST, write_screens
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import write_own
from headwise.tasks.translation import screening
from headwise.tasks.translation.screening import fit_screen, make_shortlist
from headwise.translating.backend import Options
from headwise.translating.glossary.terms import Glossary

pytestmark = pytest.mark.skipif(not host_targets(), reason="this processor has no int8 kernels")


@pytest.fixture(scope="module")
def wide(random_model):
    """A model of over 8,192 pieces, whose output layer has a rank of 8 and a little noise."""
    characters = list(map(chr, range(0x4E00, 0x4E00 + 8000)))
    vocabulary = random_model().vocabulary.with_characters(characters, [])
    model = random_model(vocab_size=len(vocabulary), d_ff=64, heads=2, tie_embeddings=False)
    torch.manual_seed(0)
    table = torch.randn(len(vocabulary), 8) @ torch.randn(8, 32) / 8 + torch.randn(len(vocabulary), 32) / 30
    return replace(model, vocabulary=vocabulary, weights={**model.weights, "tables.output.weight": table})


@pytest.fixture(scope="module")
def made(wide, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shortlisted")
    write_own(folder, wide)
    make_shortlist(folder, [str(corpus[0])], threads=1)
    return folder


@pytest.fixture
def copied(made, tmp_path):
    return shutil.copytree(made, tmp_path / "model")


@pytest.fixture
def blind(copied):
    """The model with a screen that passes nothing."""
    screen = open_model(copied).screens["de"]
    write_screens(copied, {"de": screen._replace(table=0 * screen.table, bias=0 * screen.bias - 500)})
    return copied


def translated(folder, texts, settings=None, threads=1, **options):
    return headwise.load(folder, device="cpu", threads=threads, settings=settings).translate(texts, **options)


def test_a_screen_is_the_best_fit_on_the_directions_that_the_states_take(monkeypatch):
    monkeypatch.setattr(screening, "_SHRINKAGE", 1e-6)
    torch.manual_seed(0)
    states = torch.randn(500, 12) @ torch.randn(12, 64) / 8 + torch.randn(64)
    table, bias = torch.randn(3000, 64) / 4, torch.randn(3000)
    logits = states @ table.T + bias
    torch.testing.assert_close(fit_screen(states, table, bias).estimates(states), logits, atol=0.02, rtol=0)


@pytest.mark.parametrize("beam", [1, 4])
def test_it_is_used_unasked_and_keeps_the_texts_and_nearly_the_scores(made, sentences, beam):
    found, wanted = (
        translated(made, sentences[0][:40], settings, beam=beam, raw=True)
        for settings in (None, {"shortlist": "false"})
    )
    assert [each.text for each in found] == [each.text for each in wanted]
    assert 0 < max(abs(a.score - b.score) for a, b in zip(found, wanted, strict=True)) < 0.2


@pytest.mark.parametrize("beam", [1, 4])
def test_a_result_is_the_same_in_any_batch_and_on_any_threads(made, sentences, beam, eager_threads):
    texts, threads = sentences[0][:90], torch.get_num_threads()
    together = translated(made, texts, threads=2, beam=beam, raw=True)
    alone = headwise.load(made, device="cpu", threads=1)
    torch.set_num_threads(threads)
    assert [alone.translate(text, beam=beam, raw=True) for text in texts[::9]] == together[::9]


def test_the_sources_own_pieces_are_always_within_reach(blind):
    backend = headwise.load(blind, device="cpu").backend
    generator = backend.generator(options := Options(beam=4))
    source = generator.framed(generator.vocabulary.encode(["Zoë paid 1,234"])[0])
    (found,) = backend.runner.search([source], generator.tokens, generator.config, 4)
    assert len(found) == 4 and all(each.tokens and set(each.tokens) <= set(source) for each in found)
    assert backend.generator(options._replace(is_retry=True)).shortlist is None
    ((widely,),) = backend.runner.search([source], generator.tokens, replace(generator.config, beam=9))
    assert not set(widely.tokens) <= set(source)


def test_a_glossarys_term_is_written_though_no_shortlist_has_it(blind):
    backend, terms = headwise.load(blind).backend, Glossary.of({"dog": "Quxwort"}, "en", "de").find("a dog")
    ((best, *_),) = backend.translate_with_terms(["a dog"], [terms], ["ein"], Options(beam=4))
    assert "Quxwort" in best.text


@pytest.mark.parametrize("seed", range(3))
def test_a_list_alone_searches_as_if_all_else_were_banned(wide, seed):
    random, size = np.random.default_rng(seed), wide.config.vocab_size
    runner = Runner(wide.config, wide.weights, Runtime(torch.device("cpu"), "int8", 1))
    sources = [random.integers(4, size, length).tolist() for length in (3, 9, 1, 20)]
    lists = {source[0]: {2, -1, size, *random.integers(size, size=60).tolist()} for source in sources}
    greedy, shortlist = SearchConfig(beam=1, max_length_extra=6), Shortlist(lambda source: lists[source[0]])
    found = runner.search(sources, Tokens([0], 2, size, shortlist=shortlist), greedy)
    for source, (best,) in zip(sources, found, strict=True):
        others = sorted(set(range(size)) - lists[source[0]])
        assert best.tokens == runner.search([source], Tokens([0], 2, size, others), greedy)[0][0].tokens


def test_the_command_writes_a_copy_and_reports_on_it(wide, corpus, cli, tmp_path):
    write_own(model := tmp_path, wide)
    status, output, _ = cli("shortlist", model, *corpus, "--out", out := tmp_path / "a" / "b", "--json")
    report = json.loads(output)
    assert status == 0 and report["same_outputs"] == report["sentences"] >= 100
    assert list(open_model(out).screens) == ["de"] and not (model / SHORTLIST).exists()
    assert "already exists" in cli("shortlist", model, *corpus, "--out", out)[2]


def test_what_cannot_gain_or_would_lose_is_refused(wide, random_model, corpus, tmp_path, monkeypatch):
    def refusal(model, data=corpus[0]):
        write_own(tmp_path, model)
        with pytest.raises(HeadwiseError) as refused:
            make_shortlist(tmp_path, [str(data)], threads=1)
        assert not (tmp_path / SHORTLIST).exists()
        return str(refused.value)

    (few := tmp_path / "few.txt").write_text("The same line.\n" * 500)
    assert "gave 1." in refusal(wide, few)
    assert "as quickly scored whole" in refusal(random_model(d_ff=64, heads=2))
    monkeypatch.setattr(screening, "fit_screen", lambda states, table, bias: fit_screen(states, -table, bias))
    assert "so none was written" in refusal(wide)
    with pytest.raises(HeadwiseError, match="Give --out"):
        make_shortlist("google-t5/t5-small", [str(corpus[0])])


@pytest.mark.parametrize("write", [write_tensors, save_tensors], ids=["with checksums", "without"])
def test_one_made_for_other_weights_is_left_out_with_a_notice(copied, write):
    screens = open_model(copied).screens
    weights = {name: tensor.clone() for name, tensor in read_tensors(copied / WEIGHTS).items()}
    write(copied / WEIGHTS, weights)
    write_screens(copied, screens)
    write(copied / WEIGHTS, weights | {"tables.output.weight": -weights["tables.output.weight"]})
    translator = headwise.load(copied, device="cpu")
    assert not translator.backend.shortlists and "other weights" in translator.notices[0]


@pytest.mark.parametrize("damage", ["cut", "flipped", "shape"])
def test_a_damaged_one_is_refused_by_name(copied, damage):
    path, screen = copied / SHORTLIST, open_model(copied).screens["de"]
    content = path.read_bytes()
    path.write_bytes(content[:-9] + (b"" if damage == "cut" else bytes(each ^ 1 for each in content[-9:])))
    if damage == "shape":
        write_screens(copied, {"de": screen._replace(table=screen.table[:-1])})
    with pytest.raises(HeadwiseError, match=f"{SHORTLIST} is damaged. Remove it"):
        open_model(copied)


def test_asking_in_vain_gives_a_notice(copied):
    assert "int8" in headwise.load(copied, precision="fp32", settings={"shortlist": True}).notices[0]
    (copied / SHORTLIST).unlink()
    assert "no shortlist" in headwise.load(copied, settings={"shortlist": True}).notices[0]
