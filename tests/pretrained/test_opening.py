"""Folders with something wrong, published settings, and the hub's cache."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import safetensors.torch
import torch

from headwise import HeadwiseError, load
from headwise.data.tokenizer_vocabulary import TokenizerVocabulary
from headwise.export import to_transformers
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import write_own
from headwise.pretrained.settings import bears_on_arithmetic
from headwise.tasks.loading import download_translator

LLAMA = {"encoder_layers": 0, "norm": "rms", "norm_placement": "pre", "positions": "rotary"}
LLAMA |= {"feed_forward": "gated", "attention_bias": False, "feed_forward_bias": False}
QUERY = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture
def folder(random_model, tmp_path):
    """A Llama, as transformers keeps one."""
    (tmp_path / "llama").mkdir()
    to_transformers.write(tmp_path / "llama", random_model(**LLAMA), "fp32")
    return tmp_path / "llama"


def change(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def take_tensors(folder):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    return tensors


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, "model_type 'mamba'. headwise reads bart, bert, distilbert, gemma2"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "is a LlamaForSequenceClassification"),
        ({"architectures": 5}, "is a 5"),
        ({"logit_cap": 30.0}, "has the setting logit_cap, which headwise does not understand"),
        ({"quantization_config": {"bits": 4}}, "has the setting quantization_config"),
        ({"rope_scaling": {"rope_type": "longrope", "factor": 8.0}}, "'longrope' in rope_scaling"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor in rope_parameters"),
        ({"rope_parameters": {"rope_theta": "big"}}, "rope_theta cannot be 'big'"),
        ({"rope_interleaved": True}, "sets rope_interleaved to True"),
        ({"hidden_act": "mish"}, "sets hidden_act to 'mish'"),
        ({"hidden_size": "wide"}, "hidden_size cannot be 'wide'"),
        ({"num_attention_heads": 0}, "heads must be above 0"),
        ({"num_hidden_layers": 1}, "the tensor model.layers.1.input_layernorm.weight is left over"),
        ({"num_hidden_layers": 3}, "the tensor model.layers.2.* is missing"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_key_value_heads": 2}, r"k_proj.weight is \[32, 32\], not \[16, 32\]"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
    ],
)
def test_a_setting_that_we_cannot_honour_is_refused_by_name(folder, settings, message):
    change(folder / "config.json", **settings)
    with pytest.raises(HeadwiseError, match=message):
        open_model(folder)


def test_a_key_that_a_tool_left_behind_changes_nothing(folder):
    wanted = open_model(folder).config
    keys = {"unsloth_fixed": True, "unsloth_version": "2025.5.7", "model_name": "x", "trained_by": {"a": 1}}
    keys |= {"train_batch_size": 8, "vision_start_token_id": 5, "use_flash_attn": True, "lora_dropout": 0.1}
    change(folder / "config.json", max_sequence_length=2048, attn_implementation="sdpa", **keys)
    assert open_model(folder).config == wanted


def test_what_other_decoders_of_transformers_compute_with_is_refused():
    import transformers

    def keys(kind):
        return transformers.AutoConfig.for_model(kind).to_dict().keys()

    kinds = (
        "gemma2",
        "gemma3_text",
        "granite",
        "olmo",
        "cohere",
        "mixtral",
        "stablelm",
        "smollm3",
        "phi",
        "bitnet",
    )
    others = {name for kind in kinds for name in keys(kind)} - keys("llama") | {"auto_map", "is_causal"}
    passed = [name for name in others if not bears_on_arithmetic(name)]
    assert len(others) > 20 and all("drop" in name or "loss" in name for name in passed), passed


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of a process's mappings")
@pytest.mark.parametrize("own", [False, True])
def test_weights_in_use_keep_no_file_mapped(folder, tmp_path, own):
    if own:
        write_own(tmp_path, open_model(folder))
    model = load(tmp_path if own else folder, precision="fp32", threads=1)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert model.generate("The", max_tokens=1).tokens == 1


@pytest.mark.parametrize(
    "file", ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"]
)
def test_a_file_that_was_cut_short_is_named(folder, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:-20])
    with pytest.raises(HeadwiseError, match=f"{file} is .*damaged"):
        open_model(folder)


@pytest.mark.parametrize("shard", ["../outside.safetensors", "{root}/outside.safetensors"])
def test_a_shard_must_be_in_the_folder(folder, tmp_path, shard):
    (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {QUERY: shard.format(root=tmp_path)}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(HeadwiseError, match=r"outside\.safetensors', which is not a file beside it"):
        open_model(folder)


def test_a_pytorch_file_is_read_only_if_it_holds_nothing_but_tensors(folder):
    expected = {name: tensor.clone() for name, tensor in open_model(folder).weights.items()}
    tensors = take_tensors(folder)
    torch.save(tensors, folder / "pytorch_model.bin")
    weights = open_model(folder).weights
    assert [name for name in expected if not torch.equal(weights[name], expected[name])] == []
    weights = None  # they are mapped, and Windows would not let the file be written
    torch.save(tensors | {"place": folder}, folder / "pytorch_model.bin")
    with pytest.raises(HeadwiseError, match="holds more than tensors"):
        open_model(folder)


def test_published_sampling_is_kept_and_the_rest_reported(folder):
    settings = {"do_sample": True, "temperature": 0.7, "top_k": 0, "top_p": 0.8, "repetition_penalty": 1.1}
    change(folder / "generation_config.json", eos_token_id=[5, 0], pad_token_id=-1, **settings)
    model = open_model(folder)
    assert model.sampling == {"temperature": 0.7, "top_p": 0.8} and model.tokens.ends == (5, 0)
    assert model.notices == (f"{folder} asks for repetition_penalty = 1.1, which headwise does not apply.",)
    change(folder / "generation_config.json", top_k=None, temperature=None)
    assert open_model(folder).sampling == {"temperature": 1.0, "top_k": 50, "top_p": 0.8}
    change(folder / "generation_config.json", do_sample=False)
    assert open_model(folder).sampling == {"temperature": 0.0}


def test_rows_that_the_tokeniser_cannot_spell_are_banned(random_model, tmp_path):
    to_transformers.write(tmp_path, random_model(**LLAMA, vocab_size=403), "fp32")
    (tmp_path / "generation_config.json").unlink()
    assert open_model(tmp_path).tokens.banned == (400, 401, 402)


def test_a_token_with_no_row_is_refused(random_model, tmp_path):
    bart = random_model(positions="learned", norm_placement="post", embedding_norm=True, norm_eps=1e-5)
    for name in "ours", "theirs":
        (tmp_path / name).mkdir()
    write_own(tmp_path / "ours", bart)
    change(tmp_path / "ours" / "config.json", tokens={"start": [0], "eos": 2, "pad": 1, "banned": [9000]})
    to_transformers.write(tmp_path / "theirs", bart, "fp32")
    change(tmp_path / "theirs" / "config.json", bos_token_id=9000)  # which opens each source
    for name in "ours", "theirs":
        with pytest.raises(HeadwiseError, match="the token 9000 is outside vocab_size"):
            open_model(tmp_path / name)


def test_a_source_is_split_to_fit_a_table_of_positions(random_model, tmp_path):
    write_own(tmp_path, random_model(positions="learned", max_positions=8))
    assert "split" in load(tmp_path, precision="fp32", threads=1).translate("The dog sleeps. " * 5).flags


def test_a_missing_input_is_named_before_anything_is_translated(random_model, tmp_path, cli):
    write_own(tmp_path, random_model())
    (tmp_path / "first.en").write_text("The dog sleeps.\n")
    code, output, error = cli("translate", tmp_path, tmp_path / "first.en", tmp_path / "secnod.en")
    assert (code, output) == (2, "") and "secnod.en: there is no such file" in error


def test_an_older_tokeniser_config_gives_its_template_and_start_token(folder):
    templates = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    start = {"add_bos_token": True, "bos_token": {"content": "<|endoftext|>", "lstrip": False}}
    change(folder / "tokenizer_config.json", chat_template=templates, **start)
    model = open_model(folder)
    assert (model.chat.text, model.chat.tokens["bos_token"], model.tokens.start) == (
        "plain",
        "<|endoftext|>",
        (0,),
    )


def test_shielded_text_stays_text_in_a_template(byte_bpe):
    vocabulary, text = TokenizerVocabulary(byte_bpe("<|turn|>")), "Say <|turn|> twice <|turn|>"
    assert vocabulary.encode_template(f"<|turn|>{vocabulary.shield(text)}") == [
        0,
        *vocabulary.encode([text])[0],
    ]
    assert vocabulary.decode(vocabulary.encode([text])) == [text]


def test_a_language_model_is_not_a_translator(folder, cli):
    code, _, error = cli("translate", folder)
    assert code == 2 and "headwise generate" in error


@pytest.fixture
def fetched(folder, tmp_path, monkeypatch):
    """The files that were downloaded, from a mock of the hub that has `folder` under any name."""
    home, files = tmp_path / "cache" / "models--owner--llama", []

    def describe(repository, revision):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file.name) for file in folder.iterdir()])

    def download(repository, file, revision):
        for name in "refs", "snapshots/abc":
            (home / name).mkdir(parents=True, exist_ok=True)
        (home / "refs" / "main").write_text("abc")
        files.append(file)
        return shutil.copy(folder / file, home / "snapshots" / "abc")

    def headers(repository, revision):
        tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        return SimpleNamespace(files_metadata={"model.safetensors": SimpleNamespace(tensors=tensors)})

    monkeypatch.setattr(huggingface_hub, "get_safetensors_metadata", headers)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(home.parent))
    monkeypatch.setattr(huggingface_hub, "model_info", describe)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return files


def test_a_hub_name_is_downloaded_once(folder, fetched):
    (folder / "pytorch_model.bin").write_text("the same weights again")
    assert open_model("owner/llama").origin.revision == "abc"
    assert "model.safetensors" in fetched and "pytorch_model.bin" not in fetched
    fetched.clear()
    assert open_model("owner/llama").task == "lm" and fetched == []


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"model_type": "mamba"}, {}, "mamba"),
        ({"logit_cap": 30.0}, {}, "logit_cap"),
        ({"rope_scaling": {"rope_type": "longrope"}}, {}, "longrope"),
        ({"vocab_size": 300}, {}, "does not fit its config.json"),
        ({"num_hidden_layers": 10**9}, {}, "num_hidden_layers"),
        ({}, {"task": "translation"}, "headwise generate"),
        ({}, {"settings": {"d_model": 64}}, "do not fit these settings"),
    ],
)
def test_a_refusal_comes_before_the_weights_are_downloaded(folder, fetched, file, settings, options, message):
    if file == "pytorch_model.bin":
        torch.save(take_tensors(folder), folder / file)
    change(folder / "config.json", **settings)
    with pytest.raises(HeadwiseError, match=message):
        load("owner/llama", **options)
    assert "config.json" in fetched and file not in fetched


def test_a_tensor_that_is_left_over_is_seen_in_the_hubs_header(folder, fetched):
    change(folder / "config.json", num_hidden_layers=1)
    with pytest.raises(HeadwiseError, match="is left over"):
        open_model("owner/llama")
    assert "model.safetensors" not in fetched


def test_weights_with_no_header_are_downloaded_if_nothing_else_is_wrong(folder, fetched):
    torch.save(take_tensors(folder), folder / "pytorch_model.bin")
    assert open_model("owner/llama").weights.keys() == open_model(folder).weights.keys()


def test_a_language_that_a_translator_lacks_is_refused_before_the_download(folder, fetched, random_model):
    shutil.rmtree(folder)
    folder.mkdir()
    write_own(folder, random_model())
    with pytest.raises(HeadwiseError, match="does not translate into fr"):
        download_translator("owner/llama", None, "fr")
    assert "model.safetensors" not in fetched
    download_translator("owner/llama", None, "de-AT")
    assert "model.safetensors" in fetched


def test_a_failed_download_gives_its_cause(fetched, monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("No route to host.\nTraceback")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(HeadwiseError, match=r"cannot be downloaded: No route to host\. Check the name"):
        open_model("owner/llama")
