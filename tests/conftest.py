import contextlib
import io
import os
import signal
import string
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import headwise
from headwise import ModelConfig, plugins, registry
from headwise.cli import main
from headwise.data.tokenizer_vocabulary import TokenizerVocabulary
from headwise.data.vocabulary import LearnedVocabulary
from headwise.model.transformer import Transformer
from headwise.model.weights import wanted_shapes
from headwise.pretrained.directions import Languages, Route
from headwise.pretrained.own import own_tokens
from headwise.pretrained.stored import ChatTemplate, SpecialTokens, StoredModel
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.training.updates import Updater

# Tests run in parallel and start processes of their own, whose spinning threads would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# No test, and no process that one starts, may reach Mozilla. Those that need a registry serve their own.
os.environ["HEADWISE_REGISTRY"] = "off"

CHAT_TEMPLATE = """{% for message in messages %}
{% if message.role == "tool" %}{{ raise_exception("no tools") }}{% endif %}
{% generation %}{{ message.role }}:{{ message.content }}{{ eos_token }}{% endgeneration %}
{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"""


@pytest.fixture(scope="module", autouse=True)
def own_plugin_files():
    """A lab worker loads every plug-in file that its parent has, and another module's would clash."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugins, "loaded_files", [])
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real public corpora beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public corpora in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Two files that hold 300 synthetic pairs."""
    folder = tmp_path_factory.mktemp("corpus")
    files = [folder / "pairs.en", folder / "pairs.de"]
    for file, lines in zip(files, zip(*synthetic_pairs(300), strict=True), strict=True):
        file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return files


@pytest.fixture(scope="session")
def toy():
    """Settings for a model whose updates take milliseconds."""
    shape = {
        "d_model": 32,
        "d_ff": 64,
        "heads": 2,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "vocab_size": 500,
    }
    return shape | {"batch_tokens": 200, "dropout": 0.1, "warmup_steps": 5, "valid_examples": 4}


@pytest.fixture(scope="session")
def trained(tmp_path_factory, corpus, toy):
    """The folder of a model that has nearly memorised the corpus."""
    folder = tmp_path_factory.mktemp("trained") / "model"
    settings = toy | {"d_model": 64, "d_ff": 128, "heads": 4, "dropout": 0.0, "batch_tokens": 400}
    settings |= {"roughening": 0.0, "length_penalty": 0.6}
    headwise.train(
        corpus, folder, steps=300, settings=settings | {"tensorboard": True}, device="cpu", quiet=True
    )
    return folder


@pytest.fixture(scope="session")
def random_lm():
    """A stored language model of bytes, with random weights and a chat template."""
    alphabet = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    shape = {"encoder_layers": 0, "decoder_layers": 1, "d_model": 16, "d_ff": 16, "heads": 1}
    config = ModelConfig(vocab_size=257, positions="learned", max_positions=80, tie_embeddings=False, **shape)
    torch.manual_seed(0)
    return StoredModel(
        name="toy",
        task="lm",
        config=config,
        weights=Transformer(config).state_dict(),
        vocabulary=TokenizerVocabulary(tokenizer),
        tokens=SpecialTokens(start=(), eos=0, pad=0, banned=tuple(range(95, 257))),  # it writes ASCII
        chat=ChatTemplate(text=CHAT_TEMPLATE, tokens={"eos_token": "<end>"}),
    )


@pytest.fixture(scope="session")
def sentences():
    """English ones, and German ones."""
    return [list(side) for side in zip(*synthetic_pairs(300), strict=True)]


@pytest.fixture(scope="session")
def byte_bpe(sentences):
    def learn(*special):
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=400,
            special_tokens=list(special),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(sentences[0], trainer)
        return tokenizer

    return learn


@pytest.fixture(scope="session")
def random_model(sentences, byte_bpe):
    """A small model of ours with these settings, in which no weight is 0 or 1."""
    learned = LearnedVocabulary.learn(sentences[0] + sentences[1], 400)
    bytewise = TokenizerVocabulary(byte_bpe("<|endoftext|>"))

    def make(**settings):
        shape = {"encoder_layers": 2, "decoder_layers": 2, "d_model": 32, "d_ff": 48, "heads": 4} | settings
        if shape["encoder_layers"]:
            languages = Languages((Route.fixed("en", "de"),))
            fields = {"task": "translation", "vocabulary": learned, "tokens": own_tokens(learned)}
            fields |= {"languages": languages, "max_source_tokens": 64}
            fields |= {"search": {"max_length_ratio": 0.0, "max_length_extra": 4}}
        else:
            fields = {"task": "lm", "vocabulary": bytewise, "tokens": SpecialTokens(start=(), eos=0, pad=0)}
        config = ModelConfig(**{"vocab_size": len(fields["vocabulary"]), "max_positions": 64} | shape)
        random = torch.Generator().manual_seed(0)
        weights = {
            name: 0.25 * torch.randn(size, generator=random) + name.endswith("norm.weight")
            for name, size in wanted_shapes(config).items()
        }
        return StoredModel(name="random", config=config, weights=weights, **fields)

    return make


@pytest.fixture
def forget(tmp_path, monkeypatch):
    """Works in an empty folder, and gives a function that forgets all plug-ins, as a new process would."""
    registry.entries()  # so that none is first imported into the copy
    usual = dict(registry._ENTRIES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        monkeypatch.setattr(registry, "_ENTRIES", dict(usual))
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]

    forget()
    yield forget
    forget()


@pytest.fixture
def eager_threads(monkeypatch):
    """Makes the int8 kernels share even the smallest work between threads."""
    monkeypatch.setattr("headwise.engine.int8.program.LEAST_TO_SHARE", 0)


@pytest.fixture
def cli(monkeypatch, capsysbinary):
    """Run the command line in this process, giving (exit code, standard output, standard error)."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["headwise", *map(str, arguments)])
        with tempfile.TemporaryFile() as redirected, pytest.raises(SystemExit) as stopped:
            redirected.write(stdin)
            redirected.seek(0)
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(redirected))
            main()
        return stopped.value.code or 0, *(stream.decode() for stream in capsysbinary.readouterr())

    return run


@pytest.fixture
def stop_at(monkeypatch):
    """Call `train`, and send it SIGTERM in the update with this number."""

    def run(last, train):
        gradients = Updater.gradients

        def signalled(self, step):
            if step + 1 == last:
                signal.raise_signal(signal.SIGTERM)
            return gradients(self, step)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match=f"step {last}"):
            patch.setattr(Updater, "gradients", signalled)
            train()

    return run


@pytest.fixture
def needs_links(tmp_path_factory):
    """Windows lets few users make symbolic links, and Wine only pretends to."""
    link = tmp_path_factory.mktemp("link") / "link"
    with contextlib.suppress(OSError):
        link.symlink_to("target")
    if not link.is_symlink():
        pytest.skip("needs symbolic links")


@pytest.fixture
def no_curves(monkeypatch):
    """Drawing takes longer than a toy's whole run."""
    monkeypatch.setattr("headwise.training.curve.draw_curve", lambda *_: None)


@pytest.fixture
def published_bert(tmp_path):
    """Save a toy BERT of one of transformers' classes, which spells words in letters. Gives its parts."""
    import transformers

    def save(kind, **changes):
        letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase), ".", ","]
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
        tokenizer = transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
        sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}
        sizes |= {"vocab_size": len(pieces), "max_position_embeddings": 64, "initializer_range": 0.3}
        torch.manual_seed(0)
        model = getattr(transformers, kind)(transformers.BertConfig(**sizes | changes)).eval()
        model.save_pretrained(tmp_path / kind)
        tokenizer.save_pretrained(tmp_path / kind)
        return tmp_path / kind, model, tokenizer

    return save


@pytest.fixture(scope="session")
def toy_whisper(tmp_path_factory, byte_bpe):
    """The folder of a Whisper with random weights, which hears six seconds at a time."""
    import transformers

    names = "endoftext startoftranscript en de fr translate transcribe startofprev nospeech notimestamps"
    tokenizer, folder = byte_bpe(), tmp_path_factory.mktemp("whisper") / "toy-whisper"
    eos = tokenizer.get_vocab_size()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names.split()])
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 48}
    config = transformers.WhisperConfig(
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], eos),
        decoder_start_token_id=eos + 1,
        begin_suppress_tokens=None,
        vocab_size=tokenizer.get_vocab_size() + 301,
        d_model=32,
        max_source_positions=300,
        max_target_positions=40,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        parameter.data = 0.2 * torch.randn_like(parameter) + name.endswith("norm.weight")
    # It leans towards letters, since the guards would drop a phrase with none.
    is_word = [tokenizer.decode([token]).strip().isalpha() for token in range(config.vocab_size)]
    model.model.decoder.embed_tokens.weight.data[:, 0] = torch.tensor(is_word).float() - 0.5
    model.model.decoder.layer_norm.weight.data[0], model.model.decoder.layer_norm.bias.data[0] = 0, 4
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="session")
def babble():
    """`babble(seconds)` gives samples that swell and fade like a voice, with a pause every three seconds."""

    def make(seconds, rate=16000):
        time = np.arange(int(seconds * rate)) / rate

        def vowel(harmonic):
            return 0.3 ** np.abs(harmonic / 4 - 2.5 - 2.5 * np.sin(9 * time)) / 3

        buzz = sum(np.sin(2 * np.pi * 140 * harmonic * time) * vowel(harmonic) for harmonic in range(1, 26))
        return (0.2 * buzz * np.sin(4 * np.pi * time) ** 2 * (time % 3 < 2.5)).astype(np.float32)

    return make


@pytest.fixture(scope="session")
def write_sound():
    """`write_sound(path, samples)` encodes [channels, samples], or one channel, as the suffix says."""
    import av

    def write(path, samples, rate=16000, codec="pcm_s16le", layout="mono"):
        with av.open(str(path), "w") as container:
            stream = container.add_stream(codec, rate, layout=layout)
            interleaved = np.ascontiguousarray(np.atleast_2d(samples).T, np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
            frame.rate, frame.pts = rate, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return path

    return write
