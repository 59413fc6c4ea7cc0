"""Marian's files as people have them. test_against_marian.py checks the arithmetic against Marian itself."""

import gzip
import hashlib
import io
import json
import re
import shutil
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
import yaml
from sentencepiece import SentencePieceProcessor

import headwise
from headwise import HeadwiseError
from headwise.engine.vector.targets import host_targets
from headwise.pretrained.lexicon import LexicalShortlist
from headwise.pretrained.marian.tensor_files import write_bin, write_npz
from headwise.pretrained.opening import open_model
from headwise.translating.backend import Options

WIDTH, SIZE = 16, 96
FIREFOX = {
    "type": "transformer",
    "dim-emb": WIDTH,
    "dim-vocabs": [SIZE, SIZE],
    "enc-depth": 1,
    "dec-depth": 1,
    "dec-cell": "ssru",
    "tied-embeddings-all": True,
    "transformer-decoder-autoreg": "rnn",
    "transformer-dim-ffn": 32,
    "transformer-ffn-activation": "relu",
    "transformer-heads": 2,
}
MODEL, VOCABULARY, SHORTLIST = "model.ende.intgemm.alphas.bin", "vocab.ende.spm", "lex.50.50.ende.s2t.bin"


def tensors(**changes):
    settings, square, row = FIREFOX | changes, (WIDTH, WIDTH), (1, WIDTH)
    size = settings["dim-vocabs"][0]
    shapes = {"Wemb": (size, WIDTH), "decoder_ff_logit_out_b": (1, size)}
    shapes |= {"decoder_l1_rnn_W": square, "decoder_l1_rnn_Wf": square, "decoder_l1_rnn_bf": row}
    for layer in "encoder_l1_self", "decoder_l1_context":
        shapes |= {f"{layer}_W{part}": square for part in "qkvo"} | {
            f"{layer}_b{part}": row for part in "qkvo"
        }
    for layer in "encoder_l1_ffn", "decoder_l1_ffn":
        shapes |= {f"{layer}_W1": (WIDTH, 32), f"{layer}_b1": (1, 32), f"{layer}_W2": (32, WIDTH)}
        shapes[f"{layer}_b2"] = row
    norms = (
        "encoder_l1_self_Wo encoder_l1_ffn_ffn decoder_l1_rnn_ffn decoder_l1_context_Wo decoder_l1_ffn_ffn"
    )
    shapes |= {f"{norm}_ln_{part}": row for norm in norms.split() for part in ("scale", "bias")}
    random = np.random.default_rng(0)
    made = {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    return made | {"special:model.yml": np.frombuffer(yaml.safe_dump(settings).encode() + b"\0", np.int8)}


@pytest.fixture(scope="module")
def files(pieces, sentences):
    made = tensors() | {"Wemb_QuantMultA": np.array([3.0], np.float32)}
    return {
        MODEL: write_bin(made, [name for name in made if re.search("(_W.?|Wemb.*)$", name)]),
        VOCABULARY: pieces(sentences[0] + sentences[1], SIZE),
        SHORTLIST: LexicalShortlist.of([[0, 5]] * SIZE, 50, 50).to_bytes(),
    }


def folder_of(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if content is not None:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def plain_logits(w, source, written):
    """Marian's equations, one token at a time."""

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * w[f"{name}_ln_scale"] + w[f"{name}_ln_bias"]

    def affine(x, name, part):
        return x @ w[f"{name}_W{part}"] + w[f"{name}_b{part}"]

    def attend_and_feed(x, memory, name, ffn):
        parts = (
            np.split(affine(y, name, part), 2, -1) for y, part in ((x, "q"), (memory, "k"), (memory, "v"))
        )
        heads = [
            (e := np.exp(q @ k.T / 8**0.5)) / e.sum(-1, keepdims=True) @ v
            for q, k, v in zip(*parts, strict=True)
        ]
        x = norm(x + affine(np.hstack(heads), name, "o"), f"{name}_Wo")
        return norm(x + affine(affine(x, ffn, 1).clip(0), ffn, 2), f"{ffn}_ffn")

    def placed(vectors):
        angles = np.arange(len(vectors))[:, None] * 1e-4 ** (np.arange(8) / 7)
        return 4 * vectors + np.hstack([np.sin(angles), np.cos(angles)])

    x = placed(w["Wemb"][source])
    memory, cell = attend_and_feed(x, x, "encoder_l1_self", "encoder_l1_ffn"), 0
    for x in placed(np.vstack([np.zeros(WIDTH), w["Wemb"][written]])):
        kept = 1 / (1 + np.exp(-affine(x, "decoder_l1_rnn", "f")))
        cell = kept * cell + (1 - kept) * (x @ w["decoder_l1_rnn_W"])
        y = norm(x + cell.clip(0), "decoder_l1_rnn_ffn")
        y = attend_and_feed(y, memory, "decoder_l1_context", "decoder_l1_ffn")
        yield (y @ w["Wemb"].T + w["decoder_ff_logit_out_b"])[0]


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("int8", 0.1)])
def test_logits_follow_marians_equations(precision, error, files, tmp_path):
    folder = folder_of(tmp_path, {"model.npz": write_npz(tensors()), "vocab.spm": files[VOCABULARY]})
    runner, source, written = (
        headwise.load(folder, precision=precision).backend.runner,
        [9, 4, 30, 0],
        [7, 0, 50],
    )
    with runner.start([source], 1, 4) as stepper:
        found = stepper.advance(np.array([[0, *written]]), every=True)[0]
    np.testing.assert_allclose(found, list(plain_logits(tensors(), source, written)), atol=error)


@pytest.mark.parametrize("form", ["plain", "gzipped", "file", "archive"])
def test_firefoxs_files_open_with_their_languages(form, files, tmp_path, cli):
    exact = open_model(folder_of(tmp_path / "a", {"m.npz": write_npz(tensors()), "v.spm": files[VOCABULARY]}))
    if form != "plain":
        files = {f"{name}.gz": gzip.compress(content) for name, content in files.items()}
    path = folder_of(tmp_path / "ende", files)
    if form == "file":
        path = folder_of(path, {"model.deen.intgemm.alphas.bin": b"", "vocab.deen.spm": b""}) / f"{MODEL}.gz"
    if form == "archive":
        path = shutil.make_archive(tmp_path / "ende", "zip", tmp_path, "ende")
    model = open_model(path)
    assert (model.languages.sources, model.languages.targets) == (("en",), ("de",))
    for name, weight in exact.weights.items():
        assert (model.weights[name] - weight).abs().max() <= weight.abs().max() / 253
    code, out, _ = cli("translate", path, "--raw", "--precision", "fp32", stdin=b"The dog sleeps.\n")
    assert code == 0 and out.strip()
    assert cli("info", path)[0] == 0


def test_metadata_names_the_languages_before_the_file_does(files, tmp_path):
    metadata = json.dumps({"sourceLanguage": "zh-Hant", "targetLanguage": "en"}, indent="\t")
    languages = open_model(folder_of(tmp_path, files | {"metadata.json": metadata})).languages
    assert (languages.sources, languages.targets) == (("zh-Hant",), ("en",))


def test_a_folder_of_several_directions_never_mixes_their_files(files, tmp_path):
    other = "model.enes.intgemm.alphas.bin"
    metadata = {
        "sourceLanguage": "en",
        "targetLanguage": "de-CH",
        "hash": hashlib.sha256(files[MODEL]).hexdigest(),
    }
    folder_of(tmp_path, files | {other: files[MODEL] + bytes(256), "metadata.json": json.dumps(metadata)})
    assert open_model(tmp_path / MODEL).languages.targets == ("de-CH",)
    with pytest.raises(HeadwiseError, match="needs the model's vocabulary"):
        open_model(tmp_path / other)
    folder_of(tmp_path, {"vocab.esen.spm": files[VOCABULARY]})
    assert open_model(tmp_path / other).languages.targets == ("es",)


def opus_archive(folder, vocabulary, readme, marks=()):
    """Its path, and its pieces in the order of their ids."""
    pieces = SentencePieceProcessor(model_proto=vocabulary).id_to_piece(list(range(SIZE - 1, 1, -1)))
    order = list(dict.fromkeys(["</s>", "<unk>", "on", "null", "1", *marks, *pieces]))
    table = "".join(f"{piece if piece.isalnum() else repr(piece)}: {n}\n" for n, piece in enumerate(order))
    content = {"README.md": readme, "opus.spm32k-spm32k.vocab.yml": table}
    content |= dict.fromkeys(["source.spm", "target.spm"], vocabulary)
    content["opus.model1.npz.best-perplexity.npz"] = write_npz(tensors(**{"dim-vocabs": [len(order)] * 2}))
    return shutil.make_archive(folder / "opus", "zip", folder_of(folder / "in", content)), order


@pytest.mark.parametrize(
    ("readme", "marks", "wanted"),
    [
        ("* source language(s): eng\n* target language(s): deu\n", [], "en → de"),
        (
            "* source language(s): eng\r\n* target language(s): deu nld\r\n",
            [">>nld<<", ">>deu<<"],
            "en → deu, nld",
        ),
        ("* download: [a.zip](https://example.org/OPUS-MT-models/en-fi/a.zip)\n", [], "en → fi"),
        ("", [], "(not stated) → (not stated)"),
    ],
)
def test_opus_mts_archives(readme, marks, wanted, files, tmp_path):
    processor = SentencePieceProcessor(model_proto=files[VOCABULARY])
    archive, order = opus_archive(tmp_path, files[VOCABULARY], readme, marks)
    model = open_model(archive)
    assert str(model.languages) == wanted and model.vocabulary.pieces() == order
    (row,) = model.vocabulary.encode(["The dog"])
    assert [order[token] for token in row] == processor.encode("The dog", out_type=str)
    if marks:
        assert model.languages.choose("en", "nl", "it").marks.before == (order.index(">>nld<<"),)


def with_objects():
    content = io.BytesIO()
    np.savez(content, Wemb=np.array([{}], object))
    return content.getvalue()


def as_npz(made):
    return {
        MODEL: None,
        "model.npz": write_npz({name: each for name, each in made.items() if each is not None}),
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({MODEL: b""}, "alphas.bin is cut short"),
        ({MODEL: b"<html>Not found, and more</html>"}, "not one of Marian's binary models"),
        ({MODEL: b"version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({MODEL: None, f"{MODEL}.gz": gzip.compress(b"abc")[:-3]}, "bin.gz is cut short"),
        ({MODEL: None, f"{MODEL}.zst": b""}, "unzstd"),
        ({"model.npz": b""}, "several models"),
        ({MODEL: None, "model.npz": with_objects()}, "more than arrays of numbers"),
        ({VOCABULARY: None}, "needs the model's vocabulary"),
        ({VOCABULARY: b""}, "vocab.ende.spm is damaged"),
        ({VOCABULARY: None, "opus.vocab.yml": "a: 1"}, "subword-nmt"),
        ({SHORTLIST: b"\0" * 64}, "s2t.bin is damaged"),
        ({"metadata.json": "{"}, "metadata.json is damaged"),
        ({"metadata.json": json.dumps({"hash": "ab" * 32})}, "checksum is not the one in metadata.json"),
        (as_npz(tensors(type="s2s")), "its type is 's2s'"),
        (as_npz(tensors(**{"dec-cell": "gru"})), "its dec-cell is 'gru'"),
        (as_npz(tensors(**{"right-left": True})), "right-left"),
        (as_npz(tensors(**{"transformer-postprocess": "dhn"})), "transformer-postprocess"),
        (as_npz(tensors(**{"transformer-heads": "many"})), "not a size"),
        (as_npz(tensors(**{"dim-vocabs": [104, 104]})), "has 96 pieces, but model.npz has 104"),
        (as_npz(tensors() | {"special:model.yml": None}), "no special:model.yml"),
        (as_npz(tensors() | {"decoder_l1_rnn_bf": None}), "decoder_l1_rnn_bf is missing"),
        (as_npz(tensors() | {"Wpos": np.ones((4, WIDTH))}), "Wpos is left over"),
        (as_npz(tensors() | {"Wemb": np.full((SIZE, WIDTH), np.nan)}), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(changes, message, files, tmp_path):
    with pytest.raises(HeadwiseError, match=message):
        open_model(folder_of(tmp_path, files | changes))


@pytest.mark.parametrize("name", [MODEL, VOCABULARY, SHORTLIST, "model.npz"])
def test_damage_never_gives_a_traceback(name, files, tmp_path):
    files, random, refused = files | (as_npz(tensors()) if name == "model.npz" else {}), Random(0), 0
    for _ in range(60):
        content = bytearray(files[name])
        if random.random() < 0.3:
            del content[random.randrange(len(content)) :]
        else:
            content[random.choice([1, -1]) * random.randrange(min(len(content), 2500))] = random.randrange(
                256
            )
        try:
            open_model(folder_of(tmp_path, files | {name: bytes(content)}))
        except HeadwiseError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("form", ["firefox", "opus-mt"])
def test_training_adapts_one(form, files, tmp_path, corpus, cli, no_curves):
    base, out = folder_of(tmp_path / "ende", files), tmp_path / "tuned"
    if form == "opus-mt":
        readme = "* source language(s): eng\n* target language(s): deu nld\n"
        base, _ = opus_archive(tmp_path, files[VOCABULARY], readme, [">>nld<<", ">>deu<<"])
    options = "--steps", 10, "--set", "valid_examples=4", "--set", "learning_rate=0.01", "--threads", 1
    code, _, errors = cli("train", *corpus, "--from", base, "--out", out, *options)
    assert code == 0, errors
    # The base is random, so either may be judged the better one.
    before, after = open_model(base), open_model(out / "rejected" if (out / "rejected").exists() else out)
    assert after.config.decoder_mixer == "ssru"
    assert after.languages.choose("en", "de", "it").marks == before.languages.choose("en", "de", "it").marks
    assert after.vocabulary.encode(["The dog"]) == before.vocabulary.encode(["The dog"])
    name = "decoder.blocks.0.mixer.forget.weight"
    assert not torch.equal(before.weights[name], after.weights[name])


@pytest.mark.skipif(not host_targets(), reason="this processor has no int8 kernels")
@pytest.mark.parametrize("is_shared", [True, False])
def test_marians_shortlist_is_applied_on_request_and_lets_the_source_be_copied(
    is_shared, files, pieces, sentences, tmp_path
):
    target = files[VOCABULARY] if is_shared else pieces(sentences[0][:99] + sentences[1], SIZE)
    names = {VOCABULARY: None, "srcvocab.ende.spm": files[VOCABULARY], "trgvocab.ende.spm": target}
    lexicon = LexicalShortlist.of([[3]] + [[]] * (SIZE - 2) + [[10**6]], 2, 50)
    folder = folder_of(tmp_path, files | ({} if is_shared else names) | {SHORTLIST: lexicon.to_bytes()})
    reachable = {0, 1, 3, *SentencePieceProcessor(model_proto=target).encode("The dog")}

    def written(settings):
        backend = headwise.load(folder, device="cpu", settings=settings).backend
        generator = backend.generator(Options(beam=8))
        source = generator.framed(generator.vocabulary.encode(["The dog"])[0])
        config = replace(generator.config, max_length_ratio=0, max_length_extra=2)
        (found,) = backend.runner.search([source], generator.tokens, config, 8)
        listed = generator.shortlist and generator.shortlist.listed(source)
        return listed, {token for each in found for token in each.tokens}

    listed, tokens = written({"shortlist": True})
    assert listed == reachable and tokens <= reachable
    assert not written({})[1] <= reachable
