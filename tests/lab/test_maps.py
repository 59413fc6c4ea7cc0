"""`attention_maps`, the measured patterns, and the arithmetic of a step."""

import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from lxml import html
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import headwise
from headwise import HeadwiseError, ModelConfig, registry
from headwise.attention.stores import state_bytes
from headwise.decoding.stepper import PlainStepper
from headwise.engine.hardware import choose_runtime
from headwise.lab.influence import measure_influence
from headwise.lab.maps import attention_maps
from headwise.model.costs import cache_bytes, step_flops
from headwise.model.transformer import Transformer
from headwise.pretrained.opening import open_model
from headwise.tasks.loading import for_task

RUNTIME = choose_runtime("cpu", "fp32", 1, training=False)


@pytest.fixture(scope="module")
def sentence(corpus):
    return corpus[0].read_text(encoding="utf-8").splitlines()[0]


@pytest.fixture(scope="module")
def translator(trained):
    return headwise.load(trained, precision="fp32")


def reshaped(stored, **settings):
    config = replace(stored.config, **settings)
    torch.manual_seed(0)
    return replace(stored, config=config, weights=Transformer(config).state_dict())


def without(stored, name, heads):
    """The same as switching heads off: their columns of the output projection are zero."""
    weights = dict(stored.weights)
    weights[name] = weights[name].clone()
    weights[name].unflatten(1, (stored.config.heads, -1))[:, heads] = 0
    return for_task(replace(stored, weights=weights), RUNTIME)


def test_a_translator_has_three_stacks_of_maps(translator, sentence):
    maps = attention_maps(translator, sentence)
    assert maps.output == translator.translate(sentence, raw=True).text
    assert list(maps.weights) == [("encoder", 0), ("decoder", 0), ("cross", 0)]
    for (stack, _), weights in maps.weights.items():
        assert weights.shape == (4, len(maps.queries[stack]), len(maps.keys[stack]))
        assert_close(weights.sum(2), torch.ones(weights.shape[:2]))
    assert not maps.weights["decoder", 0].triu(1).any()
    assert "".join(maps.keys["cross"][:-1]).strip() == sentence
    assert "".join(maps.queries["cross"][:-1]).strip() == maps.output
    assert maps.queries["decoder"][1:] == maps.queries["cross"][:-1]


@pytest.mark.parametrize(
    ("stack", "mixer"),
    [
        ("encoder", "encoder.blocks.0.mixer"),
        ("decoder", "decoder.blocks.0.mixer"),
        ("cross", "decoder.blocks.0.cross_mixer"),
    ],
)
def test_a_head_that_is_off_adds_nothing_to_a_translation(trained, translator, sentence, stack, mixer):
    cut = without(open_model(trained), f"{mixer}.output.weight", [0, 1, 3])
    maps = attention_maps(translator, sentence, off=[(stack, 0, head) for head in (0, 1, 3)])
    expected = attention_maps(cut, sentence)
    assert maps.output == cut.translate(sentence, raw=True).text
    assert_close(maps.weights, expected.weights)
    assert maps.choices[0][0][1] == pytest.approx(expected.choices[0][0][1], rel=1e-3)
    assert maps.choices != attention_maps(translator, sentence).choices


def test_int8_obeys_the_switch_and_is_left_as_it_was(trained, sentence):
    model = headwise.load(trained, precision="int8")
    before = model.translate(sentence, raw=True).text
    assert attention_maps(model, sentence, off=[("cross", 0, head) for head in range(4)]).output != before
    assert model.translate(sentence, raw=True).text == before


def test_a_language_model_continues_without_a_head(random_lm):
    stored = reshaped(random_lm, heads=2)
    maps = attention_maps(for_task(stored, RUNTIME), "né\n b", off=[("decoder", 0, 1)])
    cut = without(stored, "decoder.blocks.0.mixer.output.weight", [1])
    assert maps.output == cut.generate("né\n b", temperature=0, max_tokens=20).text
    assert maps.output != attention_maps(for_task(stored, RUNTIME), "né\n b").output
    assert maps.keys == {"decoder": ["n", "Ã", "©", "\n", " ", "b"]}  # half a character keeps its piece


def test_a_recurrent_layer_has_no_map(random_lm):
    stored = reshaped(random_lm, decoder_layers=2, decoder_mixer="linear, sliding-window(window=2)")
    maps = attention_maps(for_task(stored, RUNTIME), "abcd")
    assert list(maps.weights) == [("decoder", 1)]
    assert (maps.weights["decoder", 1][0] > 0).equal(torch.ones(4, 4).tril().triu(-1).bool())


def test_a_parser_names_its_words_and_steps(tmp_path):
    (tmp_path / "trees.mrg").write_text("".join(f"(S (NP (NN cat{n})) (VP (VB naps)))\n" for n in range(40)))
    shape = {"d_model": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
    parser = headwise.train(
        tmp_path / "trees.mrg", tmp_path / "model", task="parsing", steps=1, settings=shape, quiet=True
    )
    maps = attention_maps(parser, "cat naps", off=[("cross", 0, 1)])
    assert maps.keys["cross"] == ["<s>", "cat", "naps", "</s>"]
    assert maps.weights["cross", 0].shape == (2, len(maps.queries["cross"]), 4)
    assert len(maps.weights) == 3 and "naps" in maps.output


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" \n", {}, "blank"),
        (["a"], {}, "as a string"),
        ("a" * 2001, {}, "2,001 characters"),
        ("q " * 500, {}, "tokens, and a map takes"),
        ("\ud800", {}, "The text"),
        ("a", {"off": ("cross", 0, 1)}, "list of heads"),
        ("a", {"off": [("cross", 0, True)]}, "list of heads"),
        ("a", {"off": [("crossed", 0, 1)]}, "Did you mean 'cross'"),
        ("a", {"off": [("cross", 0, -1)]}, "heads from 0 to 3"),
        ("a", {"off": [("cross", 1, 0)]}, "Layers go from 0 to 0"),
        ("a", {"target_lang": "ja"}, "does not translate"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_mistakes_are_named(translator, text, options, message):
    with pytest.raises(HeadwiseError, match=message):
        attention_maps(translator, text, **options)


def test_a_notebook_shows_hostile_tokens_as_text(translator):
    hostile = '</text><script>alert(1)</script><img src=x onerror="alert(1)">'
    maps = attention_maps(translator, "A cat.")
    maps = replace(
        maps, output=hostile, keys={stack: [hostile] * len(each) for stack, each in maps.keys.items()}
    )
    drawn = html.fromstring(maps._repr_html_())
    assert not drawn.xpath("//script | //img | //*[@onerror]")
    assert len(drawn.xpath("//svg")) == 12 and hostile in drawn.xpath("//text/text()")


@pytest.mark.usefixtures("needs_links")
def test_the_manuals_example(trained, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "explore.md").read_text(encoding="utf-8")
    (tmp_path / "model").symlink_to(trained)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "torch.Size([4," in capsys.readouterr().out


def test_a_pictures_maps_are_those_of_transformers(tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(image_size=12, patch_size=4, initializer_range=0.3, **shape)
    config._attn_implementation = "eager"
    oracle = transformers.ViTForImageClassification(config).eval()
    oracle.save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessorPil(size={"height": 12, "width": 12})
    processor.save_pretrained(tmp_path)
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8))
    picture.save(file := io.BytesIO(), "png")
    maps = attention_maps(tmp_path, file)
    theirs = oracle(**processor(picture, return_tensors="pt"), output_attentions=True).attentions
    assert_close(list(maps.weights.values()), [each[0] for each in theirs], atol=1e-4, rtol=0)
    assert maps.keys["encoder"][:5:4] == ["class", "row 1, column 0"] and maps.picture.size == (12, 12)
    assert len(html.fromstring(maps._repr_html_()).xpath("//img")) == 4


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "openai-community/gpt2", "google-bert/bert-base-uncased"]
)
def test_published_models_maps_are_those_of_transformers(name):
    text, tokenizer = "The capital of France is large.", transformers.AutoTokenizer.from_pretrained(name)
    maps = attention_maps(name, text, target_lang="de" if "t5" in name else None)
    oracle = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    if oracle.config.is_encoder_decoder:
        inputs = tokenizer(f"translate English to German: {text}", return_tensors="pt")
        fed = torch.tensor([[0, *tokenizer(maps.output).input_ids[:-1]]])
        out = oracle(**inputs, decoder_input_ids=fed, output_attentions=True)
        theirs = out.encoder_attentions + out.decoder_attentions + out.cross_attentions
    else:
        theirs = oracle(**tokenizer(text, return_tensors="pt"), output_attentions=True).attentions
    assert_close(list(maps.weights.values()), [each[0] for each in theirs], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "form", "sees"),
    [
        ("multi-head", "causal", lambda i, j: j <= i),
        ("experts", "causal", lambda i, j: j == i),
        ("sliding-window", "bidirectional", lambda i, j: abs(i - j) < 5),
        ("attention-sinks", "causal", lambda i, j: j <= i and (j < 2 or i - j < 5)),
        ("sparse-transformer", "causal", lambda i, j: j <= i and (i - j <= 5 or (i - j) % 5 == 0)),
        ("transformer-xl", "causal", lambda i, j: i // 4 * 4 - 6 <= j <= i),  # its memory has no gradient
    ],
)
def test_a_measured_pattern_is_the_papers_rule(name, form, sees):
    state = torch.get_rng_state()
    shares = measure_influence(registry.find(name), 24).forms[form]
    assert (shares > 0).tolist() == [[sees(i, j) for j in range(24)] for i in range(24)]
    assert torch.get_rng_state().equal(state)


def stepped(mixer, length):
    """A small model's config, and a stepper that has read so many tokens."""
    shape = {"vocab_size": 16, "d_model": 32, "d_ff": 16, "heads": 2, "kv_heads": None, "decoder_layers": 2}
    config = ModelConfig.preset("llama", decoder_mixer=mixer, **shape)
    stepper = PlainStepper(Transformer(config).eval(), RUNTIME, None)
    stepper.advance(np.random.default_rng(0).integers(16, size=(1, length)))
    return config, stepper


@pytest.mark.parametrize(
    "mixer",
    [
        *("multi-head", "sliding-window", "latent", "cross-layer", "differential", "reformer", "quest"),
        *("sparse-transformer", "sparse-transformer-fixed", "mixture-of-blocks", "native-sparse"),
        *("minimax-sparse", "deepseek-sparse", "compressed-sparse", "heavily-compressed"),
    ],
)
def test_a_steps_arithmetic_is_what_pytorch_counts(mixer):
    config, stepper = stepped(mixer, 1023)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        stepper.advance(np.array([[1]]))
    assert step_flops(config, 1024) == pytest.approx(counter.get_total_flops(), rel=0.08)


@pytest.mark.parametrize("mixer", ["attention-sinks", "longformer", "quest, mamba-2", "heavily-compressed"])
def test_a_cache_grows_past_the_measured_length_as_a_models_does(mixer):
    kept = []
    for length in 1024, 2048:
        config, stepper = stepped(mixer, length - 1)
        stepper.advance(np.array([[1]]))
        kept.append(state_bytes(tuple(state.own for state in stepper.states)))
    assert cache_bytes(config, 2048) - cache_bytes(config, 1024) == kept[1] - kept[0]
