"""Training a classifier: its examples, labels, head and record."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from headwise.data.images import Preprocessing
from headwise.data.labelled import Example, holds_pictures, label_finder, listed
from headwise.data.labelled_rows import open_rows, write_rows
from headwise.data.report import Skips, tally
from headwise.data.staging.labels import counted, stage_labels
from headwise.data.tokens import id_type_for
from headwise.data.vocabularies import NoVocabulary
from headwise.data.vocabulary import LearnedVocabulary
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.model.changes import with_new_head
from headwise.model.config import ModelConfig
from headwise.model.costs import training_flops
from headwise.pretrained.own import own_encoder_tokens
from headwise.pretrained.stored import NO_TOKENS, StoredModel
from headwise.tasks.encoder.classification.objective import Inputs, LabelObjective, LabelValidator
from headwise.tasks.encoder.classification.recipes import make_plan
from headwise.tasks.encoder.inputs import LONGEST_TOKEN, Details, details_of
from headwise.tasks.shapes import require_trainable
from headwise.tasks.task import Heading, Record, Request, Say, Staged, Task, note_size, refuse_languages
from headwise.training.config import TrainingConfig

VOCABULARY_TEXTS = 200_000


class ClassificationTask(Task):
    foreign_settings = "labels", "word_head", "output_bias", "tie_embeddings", "valid_tokens"
    has_decoder, also_starts_from, unit = False, ("masked",), "example"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        refuse_languages(request)
        pictures, base = holds_pictures([*request.data, *request.valid]), request.base
        held = "is a folder, for pictures" if pictures else "is a table of texts"
        if base is not None and bool(base.config.image_size) != pictures:
            example = "google/vit-base-patch16-224" if pictures else "distilbert/distilbert-base-uncased"
            raise HeadwiseError(
                f"{base.name} reads {'text' if pictures else 'pictures'}, but {request.data[0]} {held}. "
                f"Give other data, or start from a model such as {example}."
            )
        if request.settings.shape().get("image_size") and not pictures:
            raise HeadwiseError(
                f"{request.data[0]} {held}, but a shape with an image_size reads pictures. "
                "Leave out that setting or preset."
            )
        if pictures and request.settings.training.get("mask_share"):
            raise HeadwiseError("The setting mask_share is for texts, and not pictures. Leave it out.")
        if pictures and any(Path(path).resolve() in request.out.resolve().parents for path in request.data):
            raise HeadwiseError(f"{request.out} would be read as a label. Put --out outside the data.")

    def stage(self, scratch: Path, say: Say) -> Staged:
        request = self.request
        self._staged = stage_labels(request.data, request.valid, request.encoding, scratch)
        report = self._staged.report
        say(
            f"Read {report.read:,} {'pictures' if report.pictures else 'texts'} and dropped "
            f"{tally(report.dropped)}. Training on {report.train:,}, validating on {report.validation()}."
        )
        say(f"Labels: {counted(report.labels)}.")
        if report.respelled:
            say(f"Reading {report.respellings()}.")
        return Staged(request.data, report, {})

    def begin(self, say: Say) -> tuple[StoredModel, TrainingConfig]:
        request, report, base = self.request, self._staged.report, self.request.base
        shape, config = make_plan(request.settings, report, request.runtime, request.ranks, base)
        require_trainable(shape)
        labels = tuple(report.labels)
        if base is not None:
            before = details_of(base)
            if before.labels and not _in_order(labels, before.labels):
                say(f"The labels of {base.name} are {listed(before.labels, 5)}, so it gets a new head.")
            details = Details(
                labels=_in_order(labels, before.labels) or labels, preprocessing=before.preprocessing
            )
            model = dataclasses.replace(base, task="classification", config=shape)
        else:
            sizing = (
                Preprocessing(size=shape.image_size, channels=shape.channels) if shape.image_size else None
            )
            details, model = Details(labels=labels, preprocessing=sizing), self._new_model(shape, say)
        return dataclasses.replace(model, details=dataclasses.asdict(details)), config

    def _new_model(self, shape: ModelConfig, say: Say) -> StoredModel:
        model = StoredModel(
            name=str(self.request.out),
            task="classification",
            config=shape,
            weights={},
            vocabulary=NoVocabulary(),
            tokens=NO_TOKENS,
        )
        if shape.image_size:
            return model
        texts = (example.content for example in self._staged.train.sample(VOCABULARY_TEXTS))
        vocabulary = LearnedVocabulary.learn(texts, shape.vocab_size, self.request.runtime.threads)
        note_size(vocabulary, shape.vocab_size, say)
        shape = dataclasses.replace(shape, vocab_size=len(vocabulary))
        return dataclasses.replace(
            model, config=shape, vocabulary=vocabulary, tokens=own_encoder_tokens(vocabulary)
        )

    def encode(
        self, model: StoredModel, config: TrainingConfig, folder: Path, say: Say
    ) -> tuple[StoredModel, dict[str, int]]:
        details, overlong = details_of(model), Skips()
        find = label_finder(details.labels)
        start, room = model.tokens.source_start, config.max_length - len(model.tokens.source_start) - 1

        def ids(example: Example) -> list[int]:
            text = example.content[: LONGEST_TOKEN * room]  # its tokens could reach no further
            (row,) = model.vocabulary.encode([text])
            if len(row) > room or text != example.content:
                overlong.drop("cut", [example.place])
            return [*start, *row[:room], model.tokens.eos]

        def rows(examples: Iterable[Example]) -> Iterator[tuple[np.ndarray | list[int], int]]:
            sizing = details.preprocessing
            for example in examples:
                index = find(example.label)
                assert index is not None, "staging has met every label"
                yield sizing.pixels(example.content) if sizing else ids(example), index

        parts = {
            "train": rows(self._staged.train),
            "valid": rows(self._staged.valid.sample(config.valid_examples)),
        }
        write_rows(parts, "u1" if details.preprocessing else id_type_for(model.config.vocab_size), folder)
        if cut := overlong.dropped.get("cut", 0):
            places = overlong.dropped_places["cut"]
            named = "; ".join([*places, "..."] if cut > len(places) else places)
            say(
                f"Cut {cut:,} overlong {'text' if cut == 1 else 'texts'} to the first {config.max_length:,} "
                f"tokens: {named}. The limit is the setting max_length."
            )
        train, valid = (self._inputs(model, folder, part) for part in parts)
        counts = {"target": len(train.rows), "source": int(train.tokens.sum()), "cut": cut}
        return model, counts | {"valid_examples": len(valid.rows)}

    def _inputs(self, model: StoredModel, folder: Path, part: str) -> Inputs:
        return Inputs(open_rows(folder)[part], model, self.request.runtime.device)

    def starting_weights(
        self, base: StoredModel, model: StoredModel, seed: int
    ) -> tuple[Mapping[str, Tensor], bool]:
        same = bool(_in_order(details_of(model).labels, details_of(base).labels))
        return with_new_head(model.config, base.weights, seed, keep_labels=same), same

    def objective(self, model: StoredModel, config: TrainingConfig, folder: Path) -> LabelObjective:
        return LabelObjective(self._inputs(model, folder, "train"), model, config)

    def validator(
        self, model: StoredModel, config: TrainingConfig, folder: Path, runtime: Runtime
    ) -> LabelValidator:
        return LabelValidator(Inputs(open_rows(folder)["valid"], model, runtime.device), model, runtime)

    def tokens_per_target(self, record: Record) -> float:
        return record["tokens"]["source"] / record["tokens"]["target"]

    def token_flops(self, shape: ModelConfig, record: Record) -> float:
        return training_flops(shape, self.tokens_per_target(record), 0)

    @staticmethod
    def heading(model: StoredModel) -> Heading:
        kind, inputs = ("image", "picture.jpg") if model.config.image_size else ("text", "texts.txt")
        usage = f"headwise predict THIS_FOLDER {inputs}"
        return Heading({"pipeline_tag": f"{kind}-classification"}, f"{kind.title()} classifier", usage)

    @staticmethod
    def data_rows(record: Record) -> dict[str, str]:
        data, cut, longest = record["data"], record["tokens"]["cut"], record["training"]["max_length"]
        kind = "pictures" if data["pictures"] else "texts"
        return {
            kind: f"{data['train']:,} trained on, of {data['read']:,} read",
            "dropped": tally(data["dropped"]),
            **({"cut": f"{cut:,} to their first {longest:,} tokens"} if cut else {}),
            "labels": counted(data["labels"]),
        }

    @staticmethod
    def scores(record: Record) -> str:
        result, kind = record["result"], "held-out" if record["data"]["held_out"] else "given"
        return (
            f"accuracy {result['valid_accuracy']:.1%}, macro-F1 {result['valid_macro_f1']:.1%}, "
            f"loss {result['valid_loss']:.3f} (on {result['valid_examples']:,} {kind} examples)"
        )


def _in_order(labels: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    """The labels in the order of a model's `known` ones, if they are the same ones. Else none."""
    found = dict(zip(map(label_finder(known), labels), labels, strict=True))
    same = len(labels) == len(known) and found.keys() == set(range(len(known)))
    return tuple(found[index] for index in range(len(known))) if same else ()
