"""A Hugging Face folder while it is being read: what every family needs from it, and the last checks."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from headwise.data.tokenizer_vocabulary import TOKENIZER, TokenizerVocabulary
from headwise.data.vocabularies import NoVocabulary, Vocabulary
from headwise.errors import HeadwiseError
from headwise.files import read_json
from headwise.model.config import ModelConfig
from headwise.model.folder import CONFIG
from headwise.pretrained.directions import Languages
from headwise.pretrained.generation import SEARCH_SETTINGS, GenerationSettings
from headwise.pretrained.hub import CHAT_TEMPLATE, WORDPIECES, revision_of
from headwise.pretrained.settings import Settings
from headwise.pretrained.stored import NO_TOKENS, ChatTemplate, Origin, SpecialTokens, StoredModel
from headwise.pretrained.tensors import PublishedTensors
from headwise.pretrained.weight_map import Tying, WeightMap, mapped_weights
from headwise.pretrained.wordpiece import read_wordpieces

GENERATION_CONFIG, TOKENIZER_CONFIG = "generation_config.json", "tokenizer_config.json"
_MOST_LAYERS = 1000  # to believe of a config whose tensors are not known yet
# transformers' clean_up_tokenization_spaces
_LOOSE_SPACES = {" ' ": "'"} | {
    f" {text}": text for text in (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")
}


def architectures_of(config: dict[str, Any]) -> list[str]:
    """The transformers classes that a config.json names."""
    named = config.get("architectures") or []
    return list(map(str, named if isinstance(named, list) else [named]))


class PublishedFolder:
    def __init__(self, path: Path, name: str, tensors: PublishedTensors) -> None:
        self.path, self.name, self.tensors = path, name, tensors
        self.settings = Settings(path / CONFIG)
        self.tokenizer_settings = self._optional(TOKENIZER_CONFIG)
        self.architectures = architectures_of(self.settings.document)
        older = {key: value for key, value in self.settings.document.items() if key in SEARCH_SETTINGS}
        with self.blaming("generation settings"):
            self.generation = GenerationSettings(older | self._optional(GENERATION_CONFIG))

    def has(self, file: str) -> bool:
        return (self.path / file).exists()

    def layers(self, name: str, default: int) -> int:
        """A number of layers, checked before anything is built for each."""
        if (count := self.settings.get(name, default)) > (len(self.tensors.shapes) or _MOST_LAYERS):
            raise HeadwiseError(f"{self.name} has too few tensors for its {name} of {count:,}.")
        return count

    def tying(self, default: bool = True) -> Tying:
        """`default` is what the family assumes for tie_word_embeddings."""
        if not self.settings.get("tie_word_embeddings", default):
            return Tying.UNTIED
        major = str(self.settings.document.get("transformers_version")).partition(".")[0]
        return Tying.TIED_UNLESS_STORED if major.isdecimal() and int(major) >= 5 else Tying.TIED

    def config(self, **fields: Any) -> ModelConfig:
        with self.blaming(CONFIG):
            return ModelConfig(**fields)

    def tokenizer(self) -> TokenizerVocabulary:
        """From tokenizer.json, or else from a list of WordPieces or the two files of a byte-level BPE."""
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers

        if self.has(WORDPIECES) and not self.has(TOKENIZER):
            return read_wordpieces(self.path, self.tokenizer_settings, self._token_spellings())
        if self.has(TOKENIZER) or not self.has("merges.txt"):
            vocabulary = TokenizerVocabulary.load(self.path / TOKENIZER)
            inner = vocabulary.tokenizer
            if self.tokenizer_settings.get("clean_up_tokenization_spaces") and not isinstance(
                inner.model, models.BPE
            ):
                mends = [decoders.Replace(*change) for change in _LOOSE_SPACES.items()]
                inner.decoder = decoders.Sequence([inner.decoder, decoders.Fuse(), *mends])
            return vocabulary
        try:
            inner = Tokenizer(
                models.BPE.from_file(str(self.path / "vocab.json"), str(self.path / "merges.txt"))
            )
        except Exception as error:  # the library raises nothing narrower
            raise HeadwiseError(f"{self.path} has a damaged vocab.json or merges.txt: {error}.") from error
        spaced = bool(self.tokenizer_settings.get("add_prefix_space"))
        inner.pre_tokenizer, inner.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=spaced),
            decoders.ByteLevel(),
        )
        usual = "<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>"
        inner.add_special_tokens([token for token in usual if inner.token_to_id(token) is not None])
        return TokenizerVocabulary(inner)

    def finish(
        self,
        config: ModelConfig,
        links: WeightMap,
        spare: Collection[str],
        vocabulary: Vocabulary,
        tokens: SpecialTokens,
        languages: Languages,
        *,
        max_source_tokens: int,
        length_ratio: float = 3.0,
    ) -> StoredModel:
        """`tokens` are the family's usual ones. An output may be `length_ratio` times its source."""
        tokens = self.generation.tokens(tokens)
        if languages.default_target:  # the forced first token, which a caller may choose again
            tokens = dataclasses.replace(tokens, start=tokens.start[:1])
        return self.checked(
            config,
            links,
            spare,
            vocabulary,
            tokens,
            task="translation",
            languages=languages,
            search=self.generation.search(len(tokens.start), length_ratio, translates=bool(languages.routes)),
            max_source_tokens=max_source_tokens,
        )

    def finish_lm(
        self, config: ModelConfig, links: WeightMap, spare: Collection[str], vocabulary: TokenizerVocabulary
    ) -> StoredModel:
        spellings = self._token_spellings()
        ids = {name: vocabulary.tokenizer.token_to_id(text) for name, text in spellings.items()}
        start = vocabulary.leading_ids()
        if self.tokenizer_settings.get("add_bos_token") and (bos := ids.get("bos_token")) is not None:
            start = start or (bos,)
        eos = ids.get("eos_token")
        eos = max(vocabulary.special_tokens.values(), default=0) if eos is None else eos
        unspelled = tuple(range(len(vocabulary), config.vocab_size))  # tables are often padded
        tokens = self.generation.lm_tokens(SpecialTokens(start=start, eos=eos, pad=-1, banned=unspelled))
        template = self._chat_template()
        # A turn ends with the tokeniser's end token, even if config.json names only a document's.
        if template and ids.get("eos_token") not in (None, *tokens.ends):
            tokens = dataclasses.replace(tokens, other_ends=(*tokens.other_ends, eos))
        return self.checked(
            config,
            links,
            spare,
            vocabulary,
            tokens,
            task="lm",
            search=self.generation.rules(),
            sampling=self.generation.sampling(),
            chat=ChatTemplate(text=template, tokens=spellings) if template else None,
        )

    def finish_encoder(
        self,
        config: ModelConfig,
        links: WeightMap,
        spare: Collection[str],
        vocabulary: TokenizerVocabulary | None,
        details: dict[str, Any],
    ) -> StoredModel:
        """A model of pictures has no vocabulary. One with no head gets the task that its kind is made for."""
        task = "classification" if config.labels or vocabulary is None else "masked"
        tokens = NO_TOKENS if vocabulary is None else self._encoder_tokens(vocabulary, config.vocab_size)
        return self.checked(
            config,
            links,
            spare,
            NoVocabulary() if vocabulary is None else vocabulary,
            tokens,
            task=task,
            details=details,
        )

    def _encoder_tokens(self, vocabulary: TokenizerVocabulary, size: int) -> SpecialTokens:
        spellings, ids = self._token_spellings(), {}
        for name, other in ("cls", "<s>"), ("sep", "</s>"), ("pad", "<pad>"), ("mask", "<mask>"):
            usual = spellings.get(f"{name}_token", other), f"[{name.upper()}]"
            if known := [
                n for n in map(vocabulary.tokenizer.token_to_id, usual) if n is not None and n < size
            ]:
                ids[name] = known[0]
            elif name in ("cls", "sep"):
                raise HeadwiseError(f"The tokeniser of {self.name} has no {name}_token, such as {usual[1]}.")
        special = {token for token in vocabulary.special_tokens.values() if token < size}
        return SpecialTokens(
            start=(),
            source_start=(ids["cls"],),
            eos=ids["sep"],
            pad=ids.get("pad", ids["sep"]),
            mask=ids.get("mask"),
            banned=tuple(sorted({*special, *ids.values(), *range(len(vocabulary), size)})),
        )

    def checked(
        self,
        config: ModelConfig,
        links: WeightMap,
        spare: Collection[str],
        vocabulary: Vocabulary,
        tokens: SpecialTokens,
        **fields: Any,
    ) -> StoredModel:
        self.settings.refuse_unknown_arithmetic()
        what = f"{self.name} does not fit its {CONFIG}"
        weights: Mapping[str, Tensor] = {}
        if self.tensors.shapes:
            weights = mapped_weights(config, links, self.tensors, spare, what)
        # BART's last token, <mask>, often has no row. No text encodes to a special token.
        specials = vocabulary.special_tokens.values() if isinstance(vocabulary, TokenizerVocabulary) else ()
        if len(vocabulary) - sum(token >= config.vocab_size for token in specials) > config.vocab_size:
            raise HeadwiseError(
                f"{what}: its tokeniser has {len(vocabulary):,} pieces, not {config.vocab_size:,}."
            )
        family = self.settings.document["model_type"]
        return StoredModel(
            name=self.name,
            config=config,
            weights=weights,
            vocabulary=vocabulary,
            tokens=tokens,
            origin=Origin(name=self.name, family=family, revision=revision_of(self.path)),
            notices=tuple(
                f"{self.name} asks for {name} = {value}, which headwise does not apply."
                for name, value in self.generation.unhonoured.items()
            ),
            **fields,
        )

    def _token_spellings(self) -> dict[str, str]:
        """Such as eos_token, which is a string, or in older files an object with a content."""
        named = {name: token for name, token in self.tokenizer_settings.items() if name.endswith("_token")}
        texts = {
            name: token.get("content") if isinstance(token, dict) else token for name, token in named.items()
        }
        return {name: text for name, text in texts.items() if isinstance(text, str)}

    def _chat_template(self) -> str | None:
        if self.has(CHAT_TEMPLATE):
            try:
                return (self.path / CHAT_TEMPLATE).read_text(encoding="utf-8-sig")
            except UnicodeError as error:
                raise HeadwiseError(f"{self.path / CHAT_TEMPLATE} is damaged: {error}.") from error
        template = self.tokenizer_settings.get("chat_template")
        if isinstance(template, list):  # one for each use, such as calling tools
            uses = {each.get("name"): each.get("template") for each in template if isinstance(each, dict)}
            template = uses.get("default")
        return template if isinstance(template, str) else None

    def _optional(self, file: str) -> dict[str, Any]:
        return read_json(self.path / file) if self.has(file) else {}

    @contextmanager
    def blaming(self, part: str) -> Iterator[None]:
        """Add the model's name, and that of the `part` being read, to any refusal."""
        try:
            yield
        except HeadwiseError as error:
            raise HeadwiseError(f"{self.name} cannot be used, because of its {part}. {error}") from error
