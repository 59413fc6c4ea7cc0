"""The routes of DeepL's second version: texts, languages, usage and glossaries."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from headwise.documents.formats import xml_text
from headwise.errors import HeadwiseError
from headwise.languages import base_language, language_name
from headwise.server.api import limits, translating
from headwise.server.api.directions import Directions
from headwise.server.api.gathering import Kind, gatherer_of
from headwise.server.api.glossaries import Dictionary, StoredGlossary, parse_entries
from headwise.server.api.libretranslate import Code
from headwise.server.api.parameters import Parameters
from headwise.server.api.refusals import DeepLError, documented
from headwise.server.api.service import Service, header_key, service_of

router = APIRouter(prefix="/v2", tags=["DeepL"], responses=documented(DeepLError))

NO_LIMIT = 10**12  # DeepL's own figure for an account that has none
_TSV = "text/tab-separated-values"
# The official clients refuse these two as targets, so the list must offer a region.
_REGIONS = {"en": ("en-GB", "en-US"), "pt": ("pt-BR", "pt-PT")}

Name = Annotated[str, Field(min_length=1, max_length=1024)]


class Keyed(Parameters):
    auth_key: str | None = Field(None, description="For older clients; the header is the usual place.")

    def admit(self, request: Request) -> tuple[Service, str]:
        service = service_of(request)
        return service, service.owner(header_key(request) or self.auth_key, missing=403, wrong=403)


class Translate(Keyed):
    """The values of `model_type` are those that allow the usual translation."""

    repeated = "text", "ignore_tags", "splitting_tags", "non_splitting_tags"
    text: list[str] = Field(min_length=1, max_length=limits.TEXTS, examples=[["The house is small."]])
    target_lang: Code = Field(examples=["DE"])
    source_lang: Code | Literal[""] | None = Field(None, examples=["EN"])
    glossary_id: str | None = None
    split_sentences: Literal["0", "1", "nonewlines"] | None = None
    tag_handling: Literal["xml", "html", ""] | None = None
    outline_detection: bool | None = None
    ignore_tags: list[str] | None = None
    splitting_tags: list[str] | None = None
    non_splitting_tags: list[str] | None = None
    tag_handling_version: Literal["v1", "v2"] | None = None
    preserve_formatting: bool | None = Field(None, description="Nothing is corrected, so both are the same.")
    formality: Literal["default", "more", "less", "prefer_more", "prefer_less"] | None = None
    model_type: Literal["latency_optimized", "prefer_quality_optimized"] | None = None
    context: str | None = Field(None, description="A chat model is shown it. Others have no use for it.")
    show_billed_characters: bool | None = None

    def reader(self) -> translating.TextReader:
        lists = self.ignore_tags, self.splitting_tags, self.non_splitting_tags
        names = [
            frozenset(name.strip() for each in given or () for name in each.split(",")) - {""}
            for given in lists
        ]
        if self.tag_handling == "xml":
            wrapped = self.split_sentences in ("0", "nonewlines")
            rules = xml_text.Rules(names[0], names[1], names[2], self.outline_detection is not False, wrapped)
            return partial(xml_text.read, rules=rules)
        if any(names) or self.outline_detection is False:
            raise HeadwiseError(
                "outline_detection and the lists of tags are for tag_handling=xml. "
                'In HTML, mark what must stay with translate="no".'
            )
        if self.tag_handling == "html":  # in which a line break is only a space, whatever the splitting
            return translating.read_html
        return translating.read_plain if self.split_sentences in (None, "1") else translating.read_wrapped


class Languages(Keyed):
    type: Literal["source", "target"] = "source"


class Entries(Parameters):
    source_lang: Code = Field(examples=["en"])
    target_lang: Code = Field(examples=["de"])
    entries: str = Field(examples=["driver\tTreiber"])
    entries_format: Literal["tsv", "csv"]

    def dictionary(self, service: Service) -> Dictionary:
        pair = _glossary_pair(service, self.source_lang, self.target_lang)
        return Dictionary(*pair, parse_entries(self.entries, self.entries_format, pair))


class NewGlossary(Keyed, Entries):
    name: Name


class Translation(BaseModel):
    text: str
    detected_source_language: str
    billed_characters: int
    flags: dict[str, str] = Field(description="Reasons to review it.")


class Translations(BaseModel):
    translations: list[Translation]


class Language(BaseModel):
    language: str
    name: str
    supports_formality: bool = False


class Usage(BaseModel):
    character_count: int
    character_limit: int


class GlossaryInfo(BaseModel):
    glossary_id: str
    name: str
    ready: bool
    source_lang: str
    target_lang: str
    creation_time: str
    entry_count: int


@router.post("/translate", openapi_extra=Translate.documented())
async def translate_text(request: Request) -> Translations:
    asked = await Translate.read(request)
    service, owner = asked.admit(request)
    source, target, read = asked.source_lang or None, asked.target_lang, asked.reader()
    glossary = None
    if asked.glossary_id:
        kept = service.glossaries.get(owner, asked.glossary_id)
        if not (dictionary := source and kept.dictionary(_glossary_pair(service, source, target))):
            raise HeadwiseError(
                f"The glossary is {kept.directions}. Give those as source_lang and target_lang."
            )
        glossary = dictionary.glossary
    if asked.formality in ("more", "less") and not service.directions.has_formality(target):
        raise HeadwiseError(f"The translator into {target} has no formality. Send prefer_{asked.formality}.")
    formality = {"more": "formal", "less": "informal"}.get((asked.formality or "").removeprefix("prefer_"))
    wishes = translating.Wishes(0, glossary, formality, asked.context or "", asked.split_sentences == "0")
    results = await gatherer_of(request).translate(request, asked.text, Kind(source, target, read, wishes))
    service.characters[owner] += sum(map(len, asked.text))
    return Translations(
        translations=[
            Translation(
                text=result.text,
                detected_source_language=base_language(result.direction.source).upper(),
                billed_characters=len(text),
                flags=result.flags,
            )
            for text, result in zip(asked.text, results, strict=True)
        ]
    )


@router.get("/languages", openapi_extra={"parameters": Languages.in_query()})
@router.post("/languages")
async def list_languages(request: Request) -> list[Language]:
    asked = await Languages.read(request)
    directions = asked.admit(request)[0].directions
    tags = dict.fromkeys(map(base_language, directions.sources), False)  # and whether each has formality
    if asked.type == "target":
        tags = listed_targets(directions)
    return [
        Language(language=tag.upper(), name=language_name(tag), supports_formality=has_formality)
        for tag, has_formality in tags.items()
    ]


@router.get("/usage")
@router.post("/usage")
async def usage(request: Request) -> Usage:
    """The characters of the texts that this key has sent since the server started."""
    service, owner = await admitted(request)
    return Usage(character_count=service.characters[owner], character_limit=NO_LIMIT)


@router.get("/glossary-language-pairs")
async def glossary_languages(request: Request) -> dict[str, list[dict[str, str]]]:
    targets_of = (await admitted(request))[0].directions.targets_of
    pairs = dict.fromkeys(
        (base_language(source), base_language(target))
        for source in targets_of
        for target in targets_of[source]
    )
    return {"supported_languages": [{"source_lang": ours, "target_lang": theirs} for ours, theirs in pairs]}


@router.post("/glossaries", status_code=201, openapi_extra=NewGlossary.documented())
async def create_glossary(request: Request) -> GlossaryInfo:
    asked = await NewGlossary.read(request)
    service, owner = asked.admit(request)
    return _info(
        await service.run(
            request, lambda: service.glossaries.add(owner, asked.name, [asked.dictionary(service)])
        )
    )


@router.get("/glossaries")
async def list_glossaries(request: Request) -> dict[str, list[GlossaryInfo]]:
    service, owner = await admitted(request)
    return {
        "glossaries": [_info(each) for each in service.glossaries.of(owner) if len(each.dictionaries) == 1]
    }


@router.get("/glossaries/{glossary_id}")
async def get_glossary(request: Request, glossary_id: str) -> GlossaryInfo:
    service, owner = await admitted(request)
    return _info(service.glossaries.get(owner, glossary_id))


@router.get(
    "/glossaries/{glossary_id}/entries", response_class=Response, responses={200: {"content": {_TSV: {}}}}
)
async def glossary_entries(request: Request, glossary_id: str) -> Response:
    service, owner = await admitted(request)
    return Response(_only_dictionary(service.glossaries.get(owner, glossary_id)).tsv, media_type=_TSV)


@router.delete("/glossaries/{glossary_id}", status_code=204)
async def delete_glossary(request: Request, glossary_id: str) -> None:
    service, owner = await admitted(request)
    service.glossaries.delete(owner, glossary_id)


async def admitted(request: Request) -> tuple[Service, str]:
    return (await Keyed.read(request)).admit(request)


def listed_targets(directions: Directions) -> dict[str, bool]:
    """Each with whether it has formality."""
    return {
        each: directions.has_formality(tag) for tag in directions.targets for each in _REGIONS.get(tag, [tag])
    }


def _glossary_pair(service: Service, source: str, target: str) -> tuple[str, str]:
    """A glossary serves every region of its languages."""
    direction = service.directions.find(source, target)
    return base_language(direction.source), base_language(direction.target)


def _only_dictionary(kept: StoredGlossary) -> Dictionary:
    if len(kept.dictionaries) != 1:
        raise HeadwiseError(f"The glossary is {kept.directions}, which only /v3/glossaries can show.")
    return kept.dictionaries[0]


def _info(kept: StoredGlossary) -> GlossaryInfo:
    only = _only_dictionary(kept)
    state = {"ready": True, "entry_count": len(only.entries)}
    return GlossaryInfo.model_validate(vars(kept) | vars(only) | state)
