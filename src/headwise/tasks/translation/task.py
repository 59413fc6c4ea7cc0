"""Training a translator: its data, vocabulary and record."""

import dataclasses
from collections.abc import Collection, Mapping
from functools import partial
from itertools import starmap
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from headwise.data.corpus import open_corpus
from headwise.data.report import tally
from headwise.data.staging.pairs import Pair
from headwise.data.tokens import TokenPairs
from headwise.data.vocabulary import LearnedVocabulary
from headwise.documents.stand_ins import as_shown
from headwise.engine.hardware import Runtime, choose_runtime
from headwise.errors import HeadwiseError
from headwise.files import write_text
from headwise.model.config import ModelConfig
from headwise.model.costs import training_flops
from headwise.pretrained.directions import Languages, Route
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import own_masking_tokens, own_tokens
from headwise.pretrained.stored import StoredModel
from headwise.tasks.shapes import require_trainable, require_trainable_at_some_size
from headwise.tasks.task import Heading, Record, Request, Say, Staged, Task, note_size
from headwise.tasks.translation import advice, comparison, judging, letters
from headwise.tasks.translation.back_translation import USES_OF_PAIRS
from headwise.tasks.translation.foreign import foreign_pieces, still_foreign
from headwise.tasks.translation.material import Material, places_of
from headwise.tasks.translation.objective import DirectionsValidator, PairValidator, longest_target
from headwise.tasks.translation.recipes import Plan, make_plan
from headwise.tasks.translation.revising import RevisingObjective
from headwise.training.config import TrainingConfig
from headwise.training.loop import Validator
from headwise.training.run_folder import MISALIGNED


class TranslationTask(Task):
    foreign_settings = "vocabulary", "valid_tokens", "block_tokens"
    translates = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if request.settings.shape().get("encoder_layers") == 0:
            raise HeadwiseError("A shape with no encoder is a language model's. Add --task lm.")
        require_trainable_at_some_size(lambda size: _plan(request, size).model)
        # Other models translate as they would for a user, so on a CPU in int8.
        self._inference = choose_runtime(
            request.runtime.inference_device, "auto", request.runtime.threads, training=False
        )
        self._material = Material(request, self._inference)
        self._directions = self._material.course.directions
        self._general = (
            open_corpus(request.general, *self._directions[0], request.encoding) if request.general else None
        )

    def stage(self, scratch: Path, say: Say) -> Staged:
        self._general_sets = comparison.general_sets(self._general) if self._general else []
        material = self._material
        identity = material.stage(scratch)
        report, unit = material.report, "source sentences" if material.teacher else "pairs"
        named = [f"{source or 'source'} → {target or 'target'}" for source, target in self._directions]
        say(
            f"Direction{'s' * (len(named) > 1)}: {', '.join(named)}. Read {report.read:,} {unit} and dropped "
            f"{tally(report.dropped)}. Training on {report.train:,}, validating on {report.validation()}."
        )
        if text := material.text:
            say(
                f"Monolingual: kept {text.report.train:,} sentences and dropped {tally(text.report.dropped)}."
            )
        return Staged([*self.request.data, *self.request.monolingual], report, identity)

    def begin(self, say: Say) -> tuple[StoredModel, TrainingConfig]:
        request, material = self.request, self._material
        text_bytes = material.report.source_bytes + material.report.target_bytes
        plan = _plan(request, text_bytes)
        require_trainable(plan.model)
        longest = min(plan.training.max_length, longest_target(plan.model))
        training = dataclasses.replace(plan.training, max_length=longest)
        warning = advice.too_little(material.report, request.both_directions, bool(request.monolingual))
        if warning and not (request.base or request.teacher):
            say(warning)
        if request.earlier and not request.tuned:
            afresh = _plan(dataclasses.replace(request, base=None, earlier=None), text_bytes)
            if warning := advice.outgrown(plan.model, afresh.model):
                say(warning)
        material.teach(say)
        if request.base is not None:
            model = dataclasses.replace(request.base, config=plan.model)
            if request.tuned:
                model = letters.with_needed_letters(model, material.shown_pairs(), say)
        else:
            sentences = material.vocabulary_sentences()
            vocabulary = LearnedVocabulary.learn(sentences, plan.model.vocab_size, torch.get_num_threads())
            note_size(vocabulary, plan.model.vocab_size, say)
            model = StoredModel(
                name=str(request.out),
                task="translation",
                config=dataclasses.replace(plan.model, vocab_size=len(vocabulary)),
                weights={},
                vocabulary=vocabulary,
                tokens=(own_masking_tokens if plan.model.is_parallel else own_tokens)(vocabulary),
            )
        languages = material.course.languages(model.vocabulary)
        return dataclasses.replace(
            model, languages=languages, search=dataclasses.asdict(plan.search)
        ), training

    def encode(
        self, model: StoredModel, config: TrainingConfig, folder: Path, say: Say
    ) -> tuple[StoredModel, dict[str, int]]:
        material = self._material
        material.teach(say)
        streams = material.encode(model, config, folder)
        forward = streams[:: material.ways]
        counts = {"pairs": sum(map(len, forward)), "overlong": sum(each.overlong for each in forward)}
        if counts["overlong"]:
            say(f"Dropped {counts['overlong']:,} more pairs with over {config.max_length} tokens on a side.")
        if material.teacher:
            counts["flagged"] = material.report.train - counts["pairs"] - counts["overlong"]
            say(f"Dropped {counts['flagged']:,} sentences whose translation by the teacher was flagged.")
        if material.text:
            counts["monolingual"] = material.text.report.train
        counts["rows"] = sum(map(len, streams))
        counts["source"] = sum(int(each.source_lengths.sum()) for each in streams)
        counts["target"] = sum(int(each.target_lengths.sum()) for each in streams)
        counts["valid_examples"] = sum(map(len, self._valid_pairs(config)))
        # Sources that are longer than any that it has learnt from will be translated in pieces.
        seen = max(int(each.source_lengths.max()) for each in streams)
        longest = max(seen, min(64, config.max_length), model.max_source_tokens)
        longest = min(longest, model.config.max_positions)
        languages = self._with_foreign_pieces(model, streams[: len(self._directions)])
        return dataclasses.replace(model, max_source_tokens=longest, languages=languages), counts

    def _with_foreign_pieces(self, model: StoredModel, streams: list[TokenPairs]) -> Languages:
        languages = model.languages
        directions = [languages.choose(*way, model.name)[:2] for way in self._directions]  # as it spells them
        if self.request.tuned:
            foreign = still_foreign(languages.foreign, directions, streams)
        else:
            foreign = foreign_pieces(directions, streams)
        return dataclasses.replace(languages, foreign=foreign)

    def starting_weights(
        self, base: StoredModel, model: StoredModel, seed: int
    ) -> tuple[Mapping[str, Tensor], bool]:
        return letters.grown_weights(base, model), True

    def new_rows(self, base: StoredModel, model: StoredModel) -> Mapping[str, Collection[int]]:
        return letters.new_rows(base, model)

    def objective(self, model: StoredModel, config: TrainingConfig, folder: Path) -> RevisingObjective:
        streams = self._material.streams(model, config, folder)
        back_translator = self._material.back_translator(model, config, folder)
        self._tokens = folder
        self._objective = RevisingObjective(
            streams,
            model.config,
            config,
            self.request.runtime,
            back_translator,
            partial(self._material.same_pairs, folder=folder),
            is_trained=self.request.base is not None,
        )
        return self._objective

    def validator(
        self, model: StoredModel, config: TrainingConfig, folder: Path, runtime: Runtime
    ) -> Validator:
        self._validators = [
            PairValidator(model, list(starmap(as_shown, pairs)), direction, frame, runtime)
            for pairs, direction, frame in zip(
                self._valid_pairs(config), self._directions, self._material.course.frames(model), strict=True
            )
        ]
        return DirectionsValidator(self._validators) if self._validators[1:] else self._validators[0]

    def _valid_pairs(self, config: TrainingConfig) -> list[list[Pair]]:
        """For each direction."""
        count = len(self._directions)
        most = max(config.valid_examples // count, 1)
        return [comparison.spread(self._material.valid_pairs(number), most) for number in range(count)]

    def conclude(self, say: Say) -> dict[str, Any]:
        found = self._list_misaligned()
        if epochs := _earlier_epochs(self.request):
            found["earlier_epochs"] = epochs
        if self.request.tuned is None:
            found["losses"] = self._losses()
        found |= judging.compare(self.request, self._material, self._general_sets, self._inference, say)
        judging.set_doubt_limit(self.request, self._material, self._inference)
        return found

    def _list_misaligned(self) -> dict[str, Any]:
        dropped = {number: self._objective.dropped(number) for number in range(len(self._objective.streams))}
        places = [
            place for n, rows in dropped.items() if len(rows) for place in places_of(rows, n, self._tokens)
        ]
        if not (places := list(dict.fromkeys(places))):
            return {}
        write_text(self.request.out / MISALIGNED, "".join(f"{place}\n" for place in places))
        return {"misaligned": len(places)}

    def _losses(self) -> dict[str, float]:
        weights, pairs = open_model(self.request.out).weights, self._objective.sample
        return {
            "training": fmean(each.likelihood(weights, pairs(n)) for n, each in enumerate(self._validators)),
            "validation": fmean(each.likelihood(weights) for each in self._validators),
        }

    @staticmethod
    def conclusions(record: Record) -> dict[str, str]:
        result, words = record["result"], {}
        if "earlier_epochs" in result:
            words["before this run"] = (
                f"{result['earlier_epochs']:.1f} epochs, which this run's figures leave out"
            )
        if "misaligned" in result:
            words["misaligned"] = (
                f"{result['misaligned']:,} pairs were dropped. {MISALIGNED} has their lines, worst first."
            )
        if "comparison" in result:
            words |= comparison.describe(result["comparison"])
        return words | ({"advice": advice.describe(result["losses"])} if "losses" in result else {})

    def token_flops(self, shape: ModelConfig, record: Record) -> float:
        tokens = record["tokens"]
        source, target = (tokens[side] / tokens.get("rows", tokens["pairs"]) for side in ("source", "target"))
        return training_flops(shape, source, target) / target

    @staticmethod
    def heading(model: StoredModel) -> Heading:
        sides = model.languages.sources, model.languages.targets
        source, target = (", ".join(tags) if 0 < len(tags) < 5 else None for tags in sides)
        first, *others = model.languages.routes or [Route()]
        title, flags = f"{source or 'source'} → {target or 'target'}", ""
        if others and len(first.sources) == len(first.targets) == 1:
            flags = " --source-lang {} --target-lang {}".format(*first.sources, *first.targets)
            title = ", ".join(map(str, model.languages.routes))
        return Heading(
            {"pipeline_tag": "translation", "language": list(dict.fromkeys(sides[0] + sides[1]))},
            f"Translator: {title}",
            f"headwise translate THIS_FOLDER{flags} < input.txt",
        )

    @staticmethod
    def data_rows(record: Record) -> dict[str, str]:
        data, tokens = record["data"], record["tokens"]
        later = {
            "overlong": data["dropped"]["overlong"] + tokens["overlong"],
            "flagged": tokens.get("flagged", 0),
        }
        rows = {
            "pairs": f"{tokens['pairs']:,} trained on, of {data['read']:,} read",
            "dropped": tally(data["dropped"] | later),
        }
        return rows | (
            {"monolingual": f"{tokens['monolingual']:,} sentences"} if "monolingual" in tokens else {}
        )

    @staticmethod
    def scores(record: Record) -> str:
        result, kind = record["result"], "held-out" if record["data"]["held_out"] else "given"
        whose = ", against the teacher's translations" if record.get("teacher") and kind == "held-out" else ""
        directions = [key.removeprefix("valid_bleu") for key in result if key.startswith("valid_bleu ")]
        if directions and kind == "given":  # some of them may have been held out
            kind = "validation"
        scores = "; ".join(
            f"{way and way[1:] + ': '}BLEU {result[f'valid_bleu{way}']:.1f}, "
            f"chrF {result[f'valid_chrf{way}']:.1f}, loss {result[f'valid_loss{way}']:.3f}"
            for way in directions or [""]
        )
        return f"{scores} (greedy, on {result['valid_examples']:,} {kind} pairs{whose})"


def _plan(request: Request, text_bytes: int) -> Plan:
    return make_plan(
        request.settings,
        text_bytes,
        request.runtime,
        request.ranks,
        request.base,
        request.teacher,
        uses=USES_OF_PAIRS if request.monolingual else 2 if request.both_directions else 1,
        epochs_before=None if request.tuned else _earlier_epochs(request),
    )


def _earlier_epochs(request: Request) -> float | None:
    """Of all the stages before this one, if the run goes on from a finished one."""
    if request.earlier is None:
        return None
    result = request.earlier["result"]
    return result["epochs"] + result.get("earlier_epochs", 0)
