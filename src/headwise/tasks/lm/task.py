"""Training a language model: its text, vocabulary and record."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from headwise.data.byte_vocabularies import END_ID, learn_vocabulary
from headwise.data.conversations import Message
from headwise.data.masked_rows import holds_rows, open_rows
from headwise.data.monolingual import list_files
from headwise.data.report import tally
from headwise.data.staging.text import stage_text
from headwise.data.token_stream import open_streams, write_streams
from headwise.data.tokenizer_vocabulary import TokenizerVocabulary
from headwise.data.vocabularies import Vocabulary
from headwise.decoding.beam import SearchConfig
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig
from headwise.model.costs import training_flops
from headwise.model.folder import read_config
from headwise.pretrained.stored import SpecialTokens, StoredModel
from headwise.schema import field_names
from headwise.tasks.lm.chat_objective import ChatObjective, ChatValidator, validation_sample
from headwise.tasks.lm.chat_rows import encode_chats, mark_answers
from headwise.tasks.lm.objective import TextObjective, TextValidator, validation_rows
from headwise.tasks.lm.recipes import make_plan
from headwise.tasks.shapes import require_trainable, require_trainable_at_some_size
from headwise.tasks.task import Heading, Record, Request, Say, Staged, Task, note_size, refuse_languages
from headwise.training.config import TrainingConfig
from headwise.training.loop import Validator
from headwise.training.updates import Objective

VOCABULARY_BYTES = 50_000_000


class TextStreamTask(Task):
    """What causal and masked models share: both learn from plain text, as one stream of tokens."""

    _check_chat: Callable[[list[Message]], object] | None = None  # for a model with a chat template

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        refuse_languages(request)
        self._files = list_files(request.data, skip=request.out)
        self._valid_files = list_files(request.valid, skip=request.out) if request.valid else []
        require_trainable_at_some_size(lambda size: self._plan(size)[0])

    @abstractmethod
    def _plan(self, text_bytes: int) -> tuple[ModelConfig, TrainingConfig]: ...

    @abstractmethod
    def _learn_vocabulary(self, size: int, config: TrainingConfig) -> tuple[Vocabulary, SpecialTokens]: ...

    def stage(self, scratch: Path, say: Say) -> Staged:
        columns = not self.has_decoder  # an encoder may be pretrained on the table that it will then classify
        files, encoding = (self._files, self._valid_files), self.request.encoding
        self._staged = stage_text(*files, encoding, scratch, columns, self._check_chat)
        report = self._staged.report
        say(
            f"Read {report.read:,} {'document' if report.read == 1 else 'documents'} and dropped "
            f"{tally(report.dropped)}. Training on {report.train_bytes:,} bytes, validating on "
            f"{report.validation(f'{report.valid_bytes:,}')}."
        )
        return Staged(self._files, report, {})

    def begin(self, say: Say) -> tuple[StoredModel, TrainingConfig]:
        request, text = self.request, self._staged.train
        shape, config = self._plan(text.size)
        require_trainable(shape)
        if request.base is not None:
            return dataclasses.replace(request.base, config=shape), config
        vocabulary, tokens = self._learn_vocabulary(shape.vocab_size, config)
        if config.vocabulary == "subword":
            note_size(vocabulary, shape.vocab_size, say)
        size = len(vocabulary)
        if shape.is_parallel:  # the mask is an id that no text has
            tokens, size = dataclasses.replace(tokens, mask=size, banned=(size,)), size + 1
        model = StoredModel(
            name=str(request.out),
            task=str(request.settings.task),
            config=dataclasses.replace(shape, vocab_size=size),
            weights={},
            vocabulary=vocabulary,
            tokens=tokens,
        )
        return model, config

    @staticmethod
    def data_rows(record: Record) -> dict[str, str]:
        data, tokens = record["data"], record["tokens"]
        return {
            "documents": f"{data['train']:,} trained on, of {data['read']:,} read",
            "dropped": tally(data["dropped"]),
            "text": f"{data['train_bytes']:,} bytes, in {tokens.get('source', tokens['target']):,} tokens",
        }


class LanguageModelTask(TextStreamTask):
    foreign_settings = (
        *("source_vocab_size", "encoder_mixer", "cross_mixer", "share_embeddings"),
        *("batch_by_length", "valid_examples", *field_names(SearchConfig)),
    )

    def __init__(self, request: Request) -> None:
        if request.settings.model.get("encoder_layers"):
            raise HeadwiseError("A language model has no encoder. Set its depth with decoder_layers.")
        self._chats = False  # whether there are conversations to write in the model's template
        super().__init__(request)
        if (base := request.base) and base.chat and isinstance(base.vocabulary, TokenizerVocabulary):
            self._check_chat = partial(mark_answers, base)

    def stage(self, scratch: Path, say: Say) -> Staged:
        staged = super().stage(scratch, say)
        conversations = any(part.is_conversation.any() for part in (self._staged.train, self._staged.valid))
        self._chats = conversations and self._check_chat is not None
        if conversations and not self._chats:
            say("The model has no chat template, so conversations are learnt whole, as plain text.")
        return staged

    def _plan(self, text_bytes: int) -> tuple[ModelConfig, TrainingConfig]:
        request = self.request
        return make_plan(
            request.settings, text_bytes, request.runtime, request.ranks, request.base, chats=self._chats
        )

    def _learn_vocabulary(self, size: int, config: TrainingConfig) -> tuple[Vocabulary, SpecialTokens]:
        passages = self._staged.train.sample(VOCABULARY_BYTES)
        vocabulary = learn_vocabulary(config.vocabulary, passages, size, self.request.runtime.threads)
        return vocabulary, SpecialTokens(start=(), eos=END_ID, pad=END_ID)

    def encode(
        self, model: StoredModel, config: TrainingConfig, folder: Path, say: Say
    ) -> tuple[StoredModel, dict[str, int]]:
        parts = {"train": self._staged.train, "valid": self._staged.valid}
        if self._chats:
            encode_chats(parts, model, config.max_length, folder, say)
            train, valid = open_rows(folder, "train"), open_rows(folder, "valid")
            return model, {
                "rows": len(train),
                "source": train.tokens,
                "target": train.targets(),
                "valid_tokens": valid.targets(validation_sample(valid, config)),
            }
        write_streams(parts, model.vocabulary, model.tokens.eos, folder)
        streams = open_streams(folder)
        starts, length = validation_rows(len(streams["valid"]), config)
        return model, {"target": len(streams["train"]), "valid_tokens": len(starts) * length}

    def objective(self, model: StoredModel, config: TrainingConfig, folder: Path) -> Objective:
        if holds_rows(folder):
            open_rows(folder, "valid")  # so that damage to it is found, and repaired, before the run goes on
            return ChatObjective(open_rows(folder, "train"), model.tokens, config)
        return TextObjective(open_streams(folder)["train"], model.tokens, config)

    def validator(
        self, model: StoredModel, config: TrainingConfig, folder: Path, runtime: Runtime
    ) -> Validator:
        if holds_rows(folder):
            return ChatValidator(model, open_rows(folder, "valid"), config, runtime)
        return TextValidator(
            model, open_streams(folder)["valid"], self._staged.report.valid_bytes, config, runtime
        )

    def conclude(self, say: Say) -> dict[str, Any]:
        shape, _ = read_config(self.request.out)
        return {"is_bound": True} if shape.is_parallel else {}

    def tokens_per_target(self, record: Record) -> float:
        tokens = record["tokens"]
        return tokens.get("source", tokens["target"]) / tokens["target"]

    def token_flops(self, shape: ModelConfig, record: Record) -> float:
        tokens, read = record["tokens"], self.tokens_per_target(record)
        usual = read * tokens["target"] / tokens.get("rows", record["data"]["train"])
        length = min(record["training"]["max_length"], usual)
        copies = 2 if shape.is_parallel else 1  # of each block: one whole, and one with masks
        return copies * read * training_flops(shape, 0, length) / length

    @staticmethod
    def heading(model: StoredModel) -> Heading:
        usage = 'headwise generate THIS_FOLDER "A prompt"'
        return Heading({"pipeline_tag": "text-generation"}, "Language model", usage)

    @staticmethod
    def scores(record: Record) -> str:
        result, kind = record["result"], "held-out" if record["data"]["held_out"] else "given"
        rows = f"in rows of up to {record['training']['max_length']:,} that do not overlap"
        if "rows" in record["tokens"]:
            rows = "which in a conversation are the assistant's alone"
        bound = "at most: " if result.get("is_bound") else ""
        return (
            f"{bound}loss {result['valid_loss']:.3f}, perplexity {math.exp(result['valid_loss']):,.2f}, "
            f"{result['valid_bits_per_byte']:.3f} bits per byte (on {result['valid_tokens']:,} "
            f"{kind} tokens, {rows})"
        )
