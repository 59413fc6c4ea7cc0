"""A subword vocabulary that gives back exactly the text that it was given."""

import io
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import sentencepiece

from headwise.errors import HeadwiseError
from headwise.files import atomic

VOCABULARY = "vocabulary.model"
LANGUAGE_TOKENS = [f"<language{n}>" for n in range(8)]
TAG_TOKEN = "<placeholder0>"  # marks a source that a model wrote
_RESERVED = ["<mask>", *(f"<placeholder{n}>" for n in range(16)), *LANGUAGE_TOKENS]
_FIXED_PIECES = 4 + len(_RESERVED) + 256  # special ids, reserved tokens and bytes
_MIN_LEARNED_PIECES = 16
_MAX_CHARACTER_SHARE = 2 / 3  # of the learned pieces; the rest are merges
_MAX_SENTENCE_CHARACTERS = 4000  # SentencePiece aborts the process on a very long word
_SPACE_MARK = "▁"
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f]")


class LearnedVocabulary:
    """SentencePiece BPE with byte fallback and no normalisation. Special ids are laid out as in M2M100."""

    bos_id = 0
    pad_id = 1
    eos_id = 2
    unk_id = 3

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def learn(cls, sentences: Iterable[str], size: int, threads: int = 1) -> "LearnedVocabulary":
        """Learn about `size` pieces: fewer if the text has no more, more if the fixed ones need the room."""
        room = max(size - _FIXED_PIECES, _MIN_LEARNED_PIECES)
        texts = [sentence[:_MAX_SENTENCE_CHARACTERS] for sentence in sentences if sentence.strip()]
        if not texts:
            raise HeadwiseError("There is no text to learn a vocabulary from.")
        rare = _rare_characters(texts, keep=int(room * _MAX_CHARACTER_SHARE))
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            # No piece holds or crosses a tab, so this leaves the rare characters to their bytes.
            sentence_iterator=(text.translate(rare) if rare else text for text in texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=_FIXED_PIECES + room,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            max_sentence_length=4 * _MAX_SENTENCE_CHARACTERS,
            bos_id=cls.bos_id,
            pad_id=cls.pad_id,
            eos_id=cls.eos_id,
            unk_id=cls.unk_id,
            control_symbols=_RESERVED,
            num_threads=threads,
            minloglevel=2,
        )
        return cls(model.getvalue())

    @classmethod
    def load(cls, path: Path) -> "LearnedVocabulary":
        damaged = HeadwiseError(
            f"{path} is damaged, or is not a headwise vocabulary. Restore it from a copy."
        )
        try:
            vocabulary = cls(Path(path).read_bytes())
            # A file that was cut short may still parse, but it loses its settings, which come last.
            probe = [" a  ﬁ\t"]
            if vocabulary._model and vocabulary.decode(vocabulary.encode(probe)) == probe:
                return vocabulary
        except (RuntimeError, ValueError) as error:
            raise damaged from error
        except OSError as error:
            raise HeadwiseError(f"Cannot read {path}: {error.strerror or error}.") from error
        raise damaged

    def to_bytes(self) -> bytes:
        return self._model

    def save(self, path: Path) -> None:
        with atomic(Path(path)) as partial:
            partial.write_bytes(self._model)

    def save_into(self, folder: Path) -> None:
        self.save(folder / VOCABULARY)

    def __len__(self) -> int:
        return self._processor.get_piece_size()

    def encode(self, texts: list[str], target: bool = False) -> list[list[int]]:
        """The ids of each text, with no bos or eos."""
        # One at a time: given a list, SentencePiece starts a thread, which takes longer than a sentence.
        encode = self._processor.encode
        return [self._encode_space_marks(text) if _SPACE_MARK in text else encode(text) for text in texts]

    def decode(self, rows: list[list[int]]) -> list[str]:
        """The text of each row. Bos, pad, eos and reserved ids write nothing."""
        return [self._processor.decode(row) if row else "" for row in rows]

    def starts_word(self, token_id: int) -> bool:
        return self._processor.id_to_piece(int(token_id)).startswith(_SPACE_MARK)

    def lacks(self, character: str) -> bool:
        return any(map(self._processor.is_byte, self.encode([character])[0]))

    def pieces(self, target: bool = False) -> list[str]:
        return self._processor.id_to_piece(list(range(len(self))))

    def with_characters(self, source: Iterable[str], target: Iterable[str]) -> "LearnedVocabulary":
        return LearnedVocabulary(with_pieces(self._model, sorted(filter(self.lacks, {*source, *target}))))

    @cached_property
    def unwritable_ids(self) -> list[int]:
        """What search must never generate: ids with no text, and those that would break a line of output."""
        surfaces = self.decode([[token_id] for token_id in range(_FIXED_PIECES)])  # no learned piece is one
        return [
            token_id
            for token_id, surface in enumerate(surfaces)
            if token_id == self.unk_id
            or (self._processor.is_control(token_id) and token_id != self.eos_id)
            or _CONTROL.search(surface)
        ]

    def _encode_space_marks(self, text: str) -> list[int]:
        """SentencePiece would read a literal "▁" as a space, so spell it in bytes."""
        mark, line_feed = self._byte_ids(_SPACE_MARK), self._byte_ids("\n")[0]
        # No learned piece holds a line feed, so a line feed can hold a mark's place, as exactly one id.
        originals = iter(re.findall(f"[\n{_SPACE_MARK}]", text))
        row: list[int] = []
        for token_id in self._processor.encode(text.replace(_SPACE_MARK, "\n")):
            row += mark if token_id == line_feed and next(originals) == _SPACE_MARK else [token_id]
        return row

    def _byte_ids(self, text: str) -> list[int]:
        return [self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in text.encode()]


def with_pieces(model: bytes, pieces: Iterable[str]) -> bytes:
    """A SentencePiece model with more pieces at its end, each as unlikely as its least likely one."""
    from sentencepiece import sentencepiece_model_pb2  # protobuf is slow to import

    proto = sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]
    lowest = min(piece.score for piece in proto.pieces)
    for piece in pieces:
        proto.pieces.add(piece=piece, score=lowest)
    return proto.SerializeToString()


def _rare_characters(texts: list[str], keep: int) -> dict[int, str]:
    """A table that turns into tabs all but the `keep` commonest characters, and those no piece may hold."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
    # SentencePiece skips any sentence that holds "▅", its own mark for an unknown character.
    barred = [character for character in counts if _CONTROL.match(character) or character == "▅"]
    ranked = [character for character, _ in counts.most_common() if character not in [*barred, " "]]
    return dict.fromkeys(map(ord, barred + ranked[keep:]), "\t")
