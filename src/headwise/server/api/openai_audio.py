"""OpenAI's route for transcription."""

import math
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import Field, WithJsonSchema
from starlette.datastructures import UploadFile

from headwise.decoding.backends.pool import raise_if_abandoned
from headwise.languages import language_name
from headwise.server.api import limits
from headwise.server.api.openai import admitted
from headwise.server.api.parameters import JSON, MULTIPART, Parameters
from headwise.server.api.refusals import OpenAIError, Refusal, documented
from headwise.server.api.service import Service
from headwise.tasks.speech.segment import Segment
from headwise.tasks.speech.transcriber import Transcriber
from headwise.tasks.speech.transcript import Transcript

router = APIRouter(prefix="/v1", tags=["OpenAI"], responses=documented(OpenAIError))

ANY_MODEL = "whisper-1"  # OpenAI's own name, which many clients cannot change


class Transcribe(Parameters):
    media_types = (MULTIPART,)
    repeated = ("timestamp_granularities[]",)
    file: Annotated[UploadFile, WithJsonSchema({"type": "string", "format": "binary"})]
    model: str
    language: Annotated[str, Field(max_length=40)] | None = None
    response_format: Literal["json", "verbose_json", "text", "srt", "vtt"] = "json"
    granularities: list[Literal["segment"]] | None = Field(None, alias="timestamp_granularities[]")
    temperature: Annotated[float, Field(ge=0, le=0)] | None = None
    prompt: Literal[""] | None = None
    stream: Literal["false"] | None = None


@router.post(
    "/audio/transcriptions",
    openapi_extra=Transcribe.documented(),
    response_class=Response,
    responses={200: {"content": {JSON: {}, "text/plain": {}}}},
)
async def transcribe(request: Request) -> Response:
    service, asked = admitted(request), await Transcribe.read(request)
    transcriber = _transcriber(service, asked.model)

    def check(seconds: float, total: float | None) -> None:
        raise_if_abandoned()
        if max(seconds, total or 0) > limits.AUDIO_HOURS * 3600:
            raise Refusal(413, f"The recording is longer than {limits.AUDIO_HOURS} hours. Send it in parts.")

    def work() -> Transcript:
        options: dict[str, Any] = {"source_lang": asked.language, "beam": service.options.beam}
        return transcriber.transcribe(asked.file.file, progress=check, **options)

    transcript = await service.run(request, work)
    if transcript.damage:  # a client would never see a warning
        raise Refusal(400, transcript.damage)
    if asked.response_format in ("json", "verbose_json"):
        return JSONResponse(_body(transcript, is_verbose=asked.response_format == "verbose_json"))
    forms = {"text": lambda: f"{transcript.text}\n", "srt": transcript.srt, "vtt": transcript.vtt}
    return PlainTextResponse(forms[asked.response_format]())


def _transcriber(service: Service, model: str) -> Transcriber:
    if model in service.transcribers:
        return service.transcribers[model]
    if not service.transcribers:
        raise Refusal(404, "This server has no model that transcribes. Start it with one of Whisper's.")
    if model == ANY_MODEL:
        return next(iter(service.transcribers.values()))
    served = ", ".join(service.transcribers)
    raise Refusal(404, f"There is no transcriber named {model[:100]!r} here. This server has {served}.")


def _body(transcript: Transcript, is_verbose: bool) -> dict[str, Any]:
    body = {
        "text": transcript.text,
        "flags": list(dict.fromkeys(flag for segment in transcript.segments for flag in segment.flags)),
        "usage": {"type": "duration", "seconds": math.ceil(transcript.seconds)},
    }
    if not is_verbose:
        return body
    return body | {
        "task": "transcribe",
        "language": language_name(transcript.language).lower() if transcript.language else "",
        "duration": transcript.seconds,
        "segments": [_segment(index, segment) for index, segment in enumerate(transcript.segments)],
    }


def _segment(index: int, segment: Segment) -> dict[str, Any]:
    """OpenAI's texts start with their space, so clients join them as they are."""
    fields = {"id": index, "start": segment.start, "end": segment.end, "text": f" {segment.text}".rstrip()}
    return fields | {"avg_logprob": segment.score, "temperature": 0.0, "flags": segment.flags}
