"""The published families that can be read. A new one is a file here and a line in the table."""

from typing import Protocol

from headwise.pretrained.families import (
    bart,
    bert,
    gemma,
    gpt2,
    hunyuan,
    llama,
    m2m100,
    marian,
    mbart,
    qwen3_5,
    t5,
    vit,
    whisper,
)
from headwise.pretrained.published import PublishedFolder
from headwise.pretrained.stored import StoredModel


class Family(Protocol):
    ARCHITECTURES: tuple[str, ...]  # the transformers classes that it reads

    def read(self, folder: PublishedFolder) -> StoredModel: ...


FAMILIES: dict[str, Family] = {  # by model_type
    "bart": bart,
    "bert": bert,
    "distilbert": bert,
    "gemma2": gemma,
    "gemma3": gemma,
    "gemma3_text": gemma,
    "gpt2": gpt2,
    "hunyuan_v1_dense": hunyuan,
    "llama": llama,
    "m2m_100": m2m100,
    "marian": marian,
    "mbart": mbart,
    "mistral": llama,
    "mt5": t5,
    "qwen2": llama,
    "qwen3": llama,
    "qwen3_5": qwen3_5,
    "qwen3_5_text": qwen3_5,
    "roberta": bert,
    "t5": t5,
    "vit": vit,
    "whisper": whisper,
}
