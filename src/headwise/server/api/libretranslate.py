"""LibreTranslate's routes."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, WithJsonSchema
from starlette.datastructures import UploadFile

from headwise.documents.formats import SUFFIXES
from headwise.languages import language_name
from headwise.server.api import limits
from headwise.server.api.gate import UPLOAD_PATH
from headwise.server.api.gathering import Kind, gatherer_of
from headwise.server.api.parameters import MULTIPART, Parameters
from headwise.server.api.refusals import LibreTranslateError, documented
from headwise.server.api.service import Service, header_key, service_of
from headwise.server.api.translating import Wishes, read_html, read_plain
from headwise.server.api.uploads import received, translate_file

router = APIRouter(tags=["LibreTranslate"], responses=documented(LibreTranslateError))

Code = Annotated[str, Field(min_length=1, max_length=20)]
Texts = (
    Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1, max_length=limits.TEXTS)]
)
FLAGS_LISTED = 200  # the most flagged units that are listed for one file


class Keyed(Parameters):
    api_key: str | None = None
    secret: str | None = Field(None, description="Sent by LibreTranslate's own page, and not needed.")

    def admit(self, request: Request) -> tuple[Service, str]:
        service = service_of(request)
        return service, service.owner(self.api_key or header_key(request), missing=400, wrong=403)


class Between(Keyed):
    source: Code = Field(description="A language's code, or auto.", examples=["en"])
    target: Code = Field(examples=["de"])

    @property
    def languages(self) -> tuple[str | None, str]:
        return None if self.source.lower() == "auto" else self.source, self.target


class Translate(Between):
    q: Texts = Field(examples=["The house is small."])
    format: Literal["text", "html"] | None = None
    alternatives: Annotated[int, Field(ge=0, le=limits.ALTERNATIVES)] | None = None


class Detect(Keyed):
    q: Texts


class Upload(Between):
    media_types = (MULTIPART,)
    file: Annotated[UploadFile, WithJsonSchema({"type": "string", "format": "binary"})]


class Detection(BaseModel):
    confidence: float = Field(ge=0, le=100)
    language: str


class Translations(BaseModel):
    """Each field is a list if `q` was."""

    translatedText: str | list[str]
    detectedLanguage: Detection | list[Detection] | None = None
    alternatives: list[str] | list[list[str]] | None = None
    flags: dict[str, str] | list[dict[str, str]] | None = Field(None, description="Reasons to review it.")


class Language(BaseModel):
    code: str
    name: str
    targets: list[str]


class FlaggedUnit(BaseModel):
    place: str
    flags: dict[str, str]


class TranslatedFile(BaseModel):
    translatedFileUrl: str
    units: int = Field(description="How many were translated.")
    flagCounts: dict[str, int]
    flagged: list[FlaggedUnit] = Field(description=f"The first {FLAGS_LISTED} that need review.")


@router.post("/translate", openapi_extra=Translate.documented(), response_model_exclude_none=True)
async def translate(request: Request) -> Translations:
    asked = await Translate.read(request)
    service, owner = asked.admit(request)
    texts = [asked.q] if isinstance(asked.q, str) else asked.q
    read, others = (read_html, 0) if asked.format == "html" else (read_plain, asked.alternatives or 0)
    results = await gatherer_of(request).translate(
        request, texts, Kind(*asked.languages, read, Wishes(others))
    )
    service.characters[owner] += sum(map(len, texts))

    def field(values: list[Any], wanted: object = True) -> Any:
        return None if not wanted else values[0] if isinstance(asked.q, str) else values

    return Translations(
        translatedText=field([each.text for each in results]),
        detectedLanguage=field(
            [_detection(each.direction.source, each.confidence) for each in results], not asked.languages[0]
        ),
        alternatives=field([each.alternatives for each in results], asked.alternatives),
        flags=field([each.flags for each in results], any(each.flags for each in results)),
    )


@router.post("/detect", openapi_extra=Detect.documented())
async def detect(request: Request) -> list[Detection]:
    asked = await Detect.read(request)
    directions = asked.admit(request)[0].directions
    best, *others = directions.detect(
        asked.q if isinstance(asked.q, str) else " ".join(asked.q), directions.targets_of
    )
    return [_detection(*each) for each in (best, *others[:2]) if each is best or each[1] >= best[1] / 10]


@router.get("/languages")
@router.post("/languages")  # as Argos Translate's client asks
async def languages(request: Request) -> list[Language]:
    pairs = service_of(request).directions.targets_of.items()
    return [Language(code=code, name=language_name(code), targets=targets) for code, targets in pairs]


@router.get("/frontend/settings")
async def settings(request: Request) -> dict[str, Any]:
    service = service_of(request)
    first = [(source, targets[0]) for source, targets in service.directions.targets_of.items() if targets][:1]
    sides = zip(("source", "target"), *first, strict=True) if first else ()
    return {
        "charLimit": -1,
        "frontendTimeout": 500,
        "apiKeys": bool(service.options.keys),
        "keyRequired": bool(service.options.keys),
        "suggestions": False,
        "filesTranslation": True,
        "supportedFilesFormat": list(SUFFIXES),
        "language": {side: {"code": code, "name": language_name(code)} for side, code in sides},
    }


@router.post(UPLOAD_PATH, openapi_extra=Upload.documented())
async def upload(request: Request) -> TranslatedFile:
    asked = await Upload.read(request)
    service, _ = asked.admit(request)
    service.downloads.require_room()
    file = await received(asked.file)
    content, direction, review = await service.run(
        request, lambda: translate_file(service, file, *asked.languages)
    )
    token = service.downloads.add(file.name_in(direction.target), content)
    flagged = [FlaggedUnit(place=each.place, flags=each.flags) for each in review.segments if each.flags]
    return TranslatedFile(
        translatedFileUrl=f"{request.base_url}download_file/{token}{PurePosixPath(file.name).suffix}",
        units=len(review.segments),
        flagCounts=review.flags.counts,
        flagged=flagged[:FLAGS_LISTED],
    )


@router.get(
    "/download_file/{name}",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
async def download(request: Request, name: str) -> Response:
    """The name is a secret, so no key is asked for."""
    shown, content = service_of(request).downloads.fetch(name.partition(".")[0])
    plain = re.sub(r"[^\w .-]", "_", shown, flags=re.ASCII)
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(shown, safe='')}"
    headers = {"content-disposition": disposition, "cache-control": "no-store"}
    return Response(content, media_type="application/octet-stream", headers=headers)


def _detection(language: str, confidence: float) -> Detection:
    return Detection(language=language, confidence=round(100 * confidence, 1))
