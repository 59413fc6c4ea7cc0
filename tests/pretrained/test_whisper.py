import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import headwise
from headwise import HeadwiseError
from headwise.data.spectrogram import log_mel, model_input
from headwise.pretrained.opening import open_model


def logits_differ_by(name, samples):
    """From the samples on, so that the spectrogram is compared too."""
    stored, oracle = open_model(name), transformers.WhisperForConditionalGeneration.from_pretrained(name)
    config = stored.config
    extractor = transformers.WhisperFeatureExtractor(
        feature_size=config.mel_bands, chunk_length=config.sound_positions // 50
    )
    theirs = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
    frames = np.concatenate(list(log_mel([samples], config.mel_bands)))
    ours = torch.from_numpy(model_input(frames, 2 * config.sound_positions))[None]
    tokens = torch.tensor([[*stored.tokens.start, *stored.vocabulary.encode([" The house is small."])[0]]])
    with torch.inference_mode():
        model = headwise.Transformer(config, dict(stored.weights)).eval()
        wanted = oracle(theirs, decoder_input_ids=tokens).logits
        return float((model(tokens, source=ours).logits - wanted).abs().max() / wanted.abs().max())


def test_logits_are_those_of_transformers(toy_whisper):
    samples = np.random.default_rng(0).normal(0, 0.1, 40_000).astype(np.float32)
    assert logits_differ_by(toy_whisper, samples) < 1e-5


@pytest.mark.hub
def test_the_logits_of_real_weights():
    samples = np.random.default_rng(0).normal(0, 0.1, 40_000) * np.sin(np.arange(40_000) / 900)
    assert logits_differ_by("openai/whisper-tiny", samples.astype(np.float32)) < 1e-4
    assert open_model("openai/whisper-tiny").notices == ()


def test_special_tokens_are_found_by_their_spelling(toy_whisper):
    stored = open_model(toy_whisper)
    spell, details = stored.vocabulary.tokenizer.id_to_token, stored.details
    assert {code: spell(token) for code, token in details["languages"].items()} == {
        code: f"<|{code}|>" for code in ("de", "en", "fr")
    }
    assert spell(details["first_timestamp"] - 1) == "<|notimestamps|>"
    assert details["no_speech"] in stored.tokens.banned and stored.tokens.eos not in stored.tokens.banned


@pytest.mark.parametrize(
    ("file", "change", "complaint"),
    [
        ("preprocessor_config.json", {"sampling_rate": 8000}, "sampling_rate"),
        ("config.json", {"num_mel_bins": 64}, "conv1.weight"),
        ("config.json", {"max_source_positions": 9000}, "timestamps"),
        ("config.json", {"architectures": ["WhisperForAudioClassification"]}, "headwise reads"),
    ],
)
def test_what_would_be_misheard_is_refused(toy_whisper, tmp_path, file, change, complaint):
    path = shutil.copytree(toy_whisper, tmp_path / "changed") / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | change))
    with pytest.raises(HeadwiseError, match=complaint):
        open_model(path.parent)


def test_it_cannot_be_trained(toy_whisper, corpus, tmp_path, cli):
    for flags in ["--from", toy_whisper], ["--task", "speech"]:
        code, _, err = cli("train", *corpus, "--out", tmp_path / "out", *flags)
        assert code == 2 and "headwise transcribe" in err
    code, _, err = cli("train", *corpus, "--out", tmp_path / "out", "--set", "mel_bands=80")
    assert code == 2 and "mel_bands" in err
