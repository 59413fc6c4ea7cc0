"""Training a translator: its data, vocabulary and record."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from headwise.data.corpus import open_corpus
from headwise.data.report import tally
from headwise.data.staging.pairs import stage_pairs
from headwise.data.tokens import Frame, TokenPairs
from headwise.data.vocabulary import LearnedVocabulary
from headwise.documents.stand_ins import as_shown
from headwise.engine.hardware import Runtime, choose_runtime
from headwise.errors import HeadwiseError
from headwise.files import remove
from headwise.model.config import ModelConfig
from headwise.model.costs import training_flops, weightless
from headwise.pretrained.directions import Languages, Marks, Route
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import own_masking_tokens, own_tokens, write_description
from headwise.pretrained.stored import StoredModel
from headwise.tasks.shapes import require_trainable, require_trainable_at_some_size
from headwise.tasks.task import Heading, Record, Request, Say, Staged, Task, fingerprint, note_size
from headwise.tasks.translation import comparison, letters
from headwise.tasks.translation.backend import open_translator
from headwise.tasks.translation.objective import PairObjective, PairValidator, longest_target
from headwise.tasks.translation.recipes import Plan, make_plan, teacher_beam
from headwise.tasks.translation.teacher import Teacher, open_sources
from headwise.training.config import TrainingConfig
from headwise.training.run_folder import TEACHINGS
from headwise.translating.guards import unsure

VOCABULARY_SENTENCES = 200_000
DOUBT_SENTENCES = 300


class TranslationTask(Task):
    foreign_settings = "vocabulary", "valid_tokens", "block_tokens"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if request.settings.shape().get("encoder_layers") == 0:
            raise HeadwiseError("A shape with no encoder is a language model's. Add --task lm.")
        require_trainable_at_some_size(lambda size: self._plan(size).model)
        asked = request.source_lang, request.target_lang
        if request.teacher is None:
            corpus = open_corpus(request.data, *asked, request.encoding)
        else:
            corpus = open_sources(request.data, asked, request.encoding, request.teacher)
        self._tags = corpus.source_lang, corpus.target_lang
        self._corpora = (
            corpus,
            open_corpus(request.valid, *self._tags, request.encoding) if request.valid else None,
        )
        self._general = (
            open_corpus(request.general, *self._tags, request.encoding) if request.general else None
        )
        # Other models translate as they would for a user, so on a CPU in int8.
        self._inference = choose_runtime(
            request.runtime.inference_device, "auto", request.runtime.threads, training=False
        )
        self._teacher = request.teacher and Teacher(
            request.teacher,
            self._tags,
            teacher_beam(request.settings),
            self._inference,
            request.out / TEACHINGS,
        )
        self._languages = Languages((Route.fixed(*self._tags),))
        if request.base is not None and not self._may_change_direction(request.base.languages):
            offered = request.base.languages
            target = offered.choose(*self._tags, request.base.name).target_lang
            several = len(offered.targets) > 1
            self._languages = dataclasses.replace(offered, default_target=target) if several else offered

    def _plan(self, text_bytes: int) -> Plan:
        request = self.request
        return make_plan(
            request.settings, text_bytes, request.runtime, request.ranks, request.base, request.teacher
        )

    def _may_change_direction(self, offered: Languages) -> bool:
        """Whether the data names other languages, and the model is never told them.

        The model's own pair the other way round is more likely a slip, and so is left to be refused.
        """
        marks = [
            marks for route in offered.routes for marks in (*route.sources.values(), *route.targets.values())
        ]
        stated = bool(offered.sources and offered.targets)
        own_pair = stated and (_offers(offered, *self._tags) or _offers(offered, *self._tags[::-1]))
        named = all(self._tags) or not offered.routes
        return named and not own_pair and set(marks) <= {Marks()}

    def stage(self, scratch: Path, say: Say) -> Staged:
        self._general_sets = comparison.general_sets(self._general) if self._general else []
        if (base := self.request.base) is None:
            self._staged, split = stage_pairs(*self._corpora, scratch), dict[str, int]()
        else:
            out = self.request.out
            self._staged, split = comparison.stage_for_comparison(*self._corpora, scratch, base, out)
        # These two are needed after the scratch folder has gone.
        self._staged_valid = list(self._staged.valid)
        sides = self._staged.sample(2 * comparison.ALIGNMENT_PAIRS)  # a source, then its target
        self._staged_sample = list(zip(sides, sides, strict=True))
        report, unit = self._staged.report, "source sentences" if self._teacher else "pairs"
        say(
            f"Direction: {report.direction()}. Read {report.read:,} {unit} and dropped "
            f"{tally(report.dropped)}. Training on {report.train:,}, validating on {report.validation()}."
        )
        identity = {"source_lang": self._tags[0], "target_lang": self._tags[1], **split}
        return Staged(self.request.data, report, identity)

    def _teach(self, say: Say) -> None:
        """Have any teacher translate what it has not yet."""
        if self._teacher:
            staged = self._staged
            self._teacher.translate((source for source, _ in staged.train), staged.report.train, say)
            if not (any(self._with_targets(staged.train)) and self._valid_pairs()):
                raise HeadwiseError(
                    f"Too few translations by {self._teacher.model.name} are free of flags to train and "
                    "validate on. Check the text's language, and what `headwise translate` makes of it."
                )

    def _with_targets(self, staged: Iterable[tuple[str, str]]) -> Iterable[tuple[str, str]]:
        return self._teacher.pairs(source for source, _ in staged) if self._teacher else staged

    def _shown(self, staged: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """With markup and placeholders in the form that translation will show to the model."""
        return starmap(as_shown, self._with_targets(staged))

    def _valid_pairs(self) -> list[tuple[str, str]]:
        pairs = self._staged_valid
        if not (self._teacher and self._staged.report.held_out):
            return pairs
        self._teacher.translate((source for source, _ in pairs), len(pairs), lambda _: None)
        return list(self._with_targets(pairs))

    def begin(self, say: Say) -> tuple[StoredModel, TrainingConfig]:
        request, report = self.request, self._staged.report
        plan = self._plan(report.source_bytes + report.target_bytes)
        require_trainable(plan.model)
        longest = min(plan.training.max_length, longest_target(plan.model))
        training = dataclasses.replace(plan.training, max_length=longest)
        self._teach(say)
        if request.base is not None:
            model = dataclasses.replace(request.base, config=plan.model)
            model = letters.with_needed_letters(model, self._shown(self._staged.train), say)
        else:
            sides = self._staged.sample(VOCABULARY_SENTENCES)  # a source, then its target
            sentences = chain.from_iterable(self._shown(zip(sides, sides, strict=True)))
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
        return dataclasses.replace(
            model, languages=self._languages, search=dataclasses.asdict(plan.search)
        ), training

    def encode(
        self, model: StoredModel, config: TrainingConfig, folder: Path, say: Say
    ) -> tuple[StoredModel, dict[str, int]]:
        self._teach(say)
        texts = self._shown(self._staged.train)
        pairs = TokenPairs.write(texts, model.vocabulary, folder, config.max_length, self._frame(model))
        if pairs.overlong:
            say(f"Dropped {pairs.overlong:,} more pairs with over {config.max_length} tokens on a side.")
        counts = {"pairs": len(pairs), "overlong": pairs.overlong}
        if self._teacher:
            counts["flagged"] = self._staged.report.train - len(pairs) - pairs.overlong
            say(f"Dropped {counts['flagged']:,} sentences whose translation by the teacher was flagged.")
        counts |= {"source": int(pairs.source_lengths.sum()), "target": int(pairs.target_lengths.sum())}
        counts["valid_examples"] = min(len(self._valid_pairs()), config.valid_examples)
        # Sources that are longer than any that it has learnt from will be translated in pieces.
        longest = max(int(pairs.source_lengths.max()), min(64, config.max_length), model.max_source_tokens)
        return dataclasses.replace(model, max_source_tokens=min(longest, model.config.max_positions)), counts

    def starting_weights(
        self, base: StoredModel, model: StoredModel, seed: int
    ) -> tuple[Mapping[str, Tensor], bool]:
        return letters.grown_weights(base, model), True

    def new_rows(self, base: StoredModel, model: StoredModel) -> Mapping[str, Collection[int]]:
        return letters.new_rows(base, model)

    def objective(self, model: StoredModel, config: TrainingConfig, folder: Path) -> PairObjective:
        device, packs = self.request.runtime.device, weightless(model.config).packs
        return PairObjective(TokenPairs.open(folder), config, device, packs, self._frame(model))

    def validator(
        self, model: StoredModel, config: TrainingConfig, folder: Path, runtime: Runtime
    ) -> PairValidator:
        pairs = list(starmap(as_shown, comparison.spread(self._valid_pairs(), config.valid_examples)))
        return PairValidator(model, pairs, self._tags, self._frame(model), runtime)

    def conclude(self, say: Say) -> dict[str, Any]:
        compared = self._compare(say)
        self._set_doubt_limit()
        return compared

    def _set_doubt_limit(self) -> None:
        """Store how much doubt is usual for the finished model, so that it can tell when it has more."""
        base, out = self.request.base, self.request.out
        sources = [as_shown(*pair)[0] for pair in comparison.spread(self._valid_pairs(), DOUBT_SENTENCES)]
        if len(sources) < unsure.FEWEST_SAMPLES:
            return
        model = open_model(out)
        translator = open_translator(model, self._inference)
        found = translator.backend.translate(sources, translator.options(*self._tags))
        limit = unsure.limit_from(unsure.doubts(translator.backend, sources, [best for best, *_ in found]))
        if base:  # it still knows much that its narrow validation data does not show
            limit = max(limit, base.doubt_limit or unsure.DEFAULT_LIMIT)
        write_description(out, dataclasses.replace(model, doubt_limit=round(limit, 3)))

    def _compare(self, say: Say) -> dict[str, Any]:
        """Score it against its base or its teacher, and put the base back if that is the better one."""
        base, teacher, out = self.request.base, self.request.teacher, self.request.out
        if (other := base or teacher) is None:
            return {}
        sets, model = self._general_sets, open_model(out)
        if base or not self._staged.report.held_out:  # a teacher would be its own reference
            in_domain = comparison.spread(self._valid_pairs(), comparison.MOST_PAIRS)
            sets = [comparison.PairSet(comparison.IN_DOMAIN, in_domain), *sets]
        rival = letters.without_added_letters(base, model) if base else other
        if not sets:
            return {}
        say(f"Comparing it with {other.name} on {sum(len(each.pairs) for each in sets):,} pairs.")
        learnt = list(self._with_targets(self._staged_sample)) if base else []
        rows = comparison.compare(model, rival, sets, self._tags, self._inference, learnt)
        kept, set_aside = "tuned" if base else None, False
        remove(out / comparison.REJECTED)  # of an attempt that was stopped at this point
        # A model that was made for other languages is never worth keeping in the new one's place.
        if base and _offers(base.languages, *self._tags) and comparison.objection(rows[0]):
            kept, set_aside = "base", fingerprint(model) != fingerprint(base)
            if set_aside:
                comparison.restore_base(out, model, rival)
        return {"comparison": {"sets": rows, "kept": kept, "set_aside": set_aside}}

    @staticmethod
    def conclusions(record: Record) -> dict[str, str]:
        result = record["result"]
        return comparison.describe(result["comparison"]) if "comparison" in result else {}

    def _frame(self, model: StoredModel) -> Frame:
        tokens, marks = model.tokens, model.languages.choose(*self._tags, model.name).marks
        before, after = tokens.around_source(marks)
        start, *forced = tokens.start + marks.forced
        size = max(model.config.vocab_size, model.config.source_vocab_size or 0)
        return Frame(
            tuple(before), tuple(after), start, tuple(forced), tokens.eos, tokens.pad, size, tokens.mask
        )

    def token_flops(self, shape: ModelConfig, record: Record) -> float:
        source, target = (record["tokens"][side] / record["tokens"]["pairs"] for side in ("source", "target"))
        return training_flops(shape, source, target) / target

    @staticmethod
    def heading(model: StoredModel) -> Heading:
        sides = model.languages.sources, model.languages.targets
        source, target = (", ".join(tags) if 0 < len(tags) < 5 else None for tags in sides)
        return Heading(
            {"pipeline_tag": "translation", "language": list(dict.fromkeys(sides[0] + sides[1]))},
            f"Translator: {source or 'source'} → {target or 'target'}",
            "headwise translate THIS_FOLDER < input.txt",
        )

    @staticmethod
    def data_rows(record: Record) -> dict[str, str]:
        data, tokens = record["data"], record["tokens"]
        later = {
            "overlong": data["dropped"]["overlong"] + tokens["overlong"],
            "flagged": tokens.get("flagged", 0),
        }
        return {
            "pairs": f"{tokens['pairs']:,} trained on, of {data['read']:,} read",
            "dropped": tally(data["dropped"] | later),
        }

    @staticmethod
    def scores(record: Record) -> str:
        result, kind = record["result"], "held-out" if record["data"]["held_out"] else "given"
        whose = ", against the teacher's translations" if record.get("teacher") and kind == "held-out" else ""
        return (
            f"BLEU {result['valid_bleu']:.1f}, chrF {result['valid_chrf']:.1f}, "
            f"loss {result['valid_loss']:.3f} (greedy, on {result['valid_examples']:,} {kind} pairs{whose})"
        )


def _offers(languages: Languages, source_lang: str | None, target_lang: str | None) -> bool:
    try:
        return not languages.routes or bool(languages.choose(source_lang, target_lang, "The model"))
    except HeadwiseError:
        return False
