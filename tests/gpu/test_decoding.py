from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import headwise
from headwise.decoding.runner import Runner
from headwise.decoding.sampling import Generation, Rules, SamplingConfig
from headwise.decoding.speculative import Speculation
from headwise.engine.hardware import choose_runtime
from headwise.model.transformer import Transformer

pytestmark = pytest.mark.gpu

RELEASED = Path(__file__).parents[1] / "promises" / "formats" / "1" / "models"


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_graphs_translate_as_a_cpu_does_batch_after_batch(device, translator_folder, corpus, precision):
    sources = corpus[0].read_text(encoding="utf-8").splitlines()
    on_cpu = headwise.load(translator_folder, device="cpu", precision="fp32")
    on_gpu = headwise.load(translator_folder, device=device, precision=precision)
    assert on_gpu.notices == ()  # or it has fallen back to plain steps
    batches = [(sources[:count], beam) for count, beam in [(1, 4), (60, 4), (7, 1), (1, 4), (60, 4)]]

    def texts(translator, batch):
        return [result.text for result in translator.translate(batch[0], beam=batch[1], raw=True)]

    wanted = list(chain(*map(partial(texts, on_cpu), batches)))
    with ThreadPoolExecutor(2) as pool:  # one thread captures while the other replays
        for mapping in map, pool.map:
            found = list(chain(*mapping(partial(texts, on_gpu), batches)))
            assert sum(map(str.__eq__, found, wanted)) >= (0.99 if precision == "fp32" else 0.85) * len(
                wanted
            )


@pytest.mark.parametrize("feed_forward", ["gated", "experts"])
def test_generation_and_speculation_give_the_cpus_tokens(cuda, feed_forward):
    torch.manual_seed(0)
    parts = {"encoder_layers": 0, "positions": "rotary", "kv_heads": 2, "tie_embeddings": False}
    config = headwise.ModelConfig.preset("tiny", feed_forward=feed_forward, **parts)
    weights = Transformer(config).state_dict()
    on_cpu, on_gpu = (
        Runner(config, weights, choose_runtime(device, "fp32", None, training=False))
        for device in ("cpu", "cuda")
    )
    assert (on_gpu.runtime.notice is None) == (feed_forward == "gated")  # experts' sizes depend on the data
    job = [[5, 6, 7] * 100, [8, 9]], SamplingConfig(temperature=0, max_tokens=70), Rules(banned=[0])
    wanted = sorted(Generation(on_cpu, *job), key=attrgetter("row"))
    assert sorted(Generation(on_gpu, *job), key=attrgetter("row")) == wanted
    assert list(Speculation(on_gpu, *job)) == list(Speculation(on_gpu, *job, draft=on_gpu)) == wanted


def test_a_replayed_step_does_not_wait_for_the_device(cuda):
    config = headwise.ModelConfig.preset("tiny")
    runner = Runner(
        config, Transformer(config).state_dict(), choose_runtime("cuda", "bf16", None, training=False)
    )
    with runner.start([[4, 5, 6]], 2, 8) as stepper:
        stepper.advance(np.array([[0]]))
        torch.cuda.set_sync_debug_mode("error")
        try:
            stepper.keep(np.array([0, 0]))
            logits = stepper.advance(np.array([[7], [8]]))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert logits.shape == (2, 4000) and logits.isfinite().all()


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_encoders_and_parsers_give_what_a_cpu_gives(device, precision):
    def results(**place):
        masked, texts, pictures, parser = (
            headwise.load(RELEASED / name, **place) for name in ("masked", "texts", "pictures", "parser")
        )
        sentence, picture = "The dog sees the cat.", Image.linear_gradient("L")
        chances = [texts.classify(sentence).probability, pictures.classify(picture).probability]
        return [*masked.embed(sentence).tolist(), *chances], str(parser.parse(sentence))

    found, wanted = results(device=device, precision=precision), results(device="cpu", precision="fp32")
    assert found[0] == pytest.approx(wanted[0], abs=1e-4 if precision == "fp32" else 0.05)
    assert found[1] == wanted[1]


def test_a_glossarys_terms_are_forced_as_on_a_cpu(device, translator_folder, tmp_path):
    pytest.importorskip("simplemma")  # too large to be packed for a bare machine
    (tmp_path / "terms.csv").write_text("en,de\ndog,Katze\n")
    found, wanted = (
        headwise.load(translator_folder, device=each, precision="fp32").translate(
            "The dog sleeps.", glossary=tmp_path / "terms.csv"
        )
        for each in (device, "cpu")
    )
    assert found.text == wanted.text and "Katze" in found.text
