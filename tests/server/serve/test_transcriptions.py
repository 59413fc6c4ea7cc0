import openai
import pytest

import headwise
from headwise.server.api import limits


@pytest.fixture(scope="module")
def listening(start, toy_whisper):
    with start([toy_whisper], keys=["secret"]) as running:
        yield running


@pytest.fixture(scope="module")
def client(listening):
    return openai.OpenAI(base_url=f"{listening.url}/v1", api_key="secret", max_retries=0)


@pytest.fixture(scope="module")
def talk(babble, write_sound, tmp_path_factory):
    return write_sound(tmp_path_factory.mktemp("talk") / "talk.flac", babble(4), codec="flac")


def test_each_format_agrees_with_the_library(client, talk, toy_whisper):
    wanted = headwise.load(toy_whisper, device="cpu", precision="fp32").transcribe(talk, source_lang="de")

    def ask(**options):
        return client.audio.transcriptions.create(model="toy-whisper", file=talk, language="de", **options)

    assert wanted.text and ask(temperature=0).text == wanted.text
    assert ask(response_format="text") == f"{wanted.text}\n"
    assert (ask(response_format="srt"), ask(response_format="vtt")) == (wanted.srt(), wanted.vtt())
    verbose = ask(response_format="verbose_json", timestamp_granularities=["segment"])
    assert (verbose.language, verbose.duration) == ("german", 4)
    assert [(each.start, each.end, each.text.strip(), tuple(each.flags)) for each in verbose.segments] == [
        (each.start, each.end, each.text, each.flags) for each in wanted.segments
    ]


def test_openai_s_own_name_serves_and_a_recording_may_be_large(client, babble, write_sound, tmp_path):
    quiet = write_sound(tmp_path / "quiet.wav", 0 * babble(1).repeat(60))
    assert quiet.stat().st_size > limits.BODY_BYTES
    assert client.audio.transcriptions.create(model="whisper-1", file=quiet).text == ""
    assert [model.id for model in client.models.list()] == ["toy-whisper"]


def test_refusals(client, start, writer, talk, monkeypatch):
    def refusal(client, **options):
        with pytest.raises(openai.APIStatusError) as caught:
            client.audio.transcriptions.create(**{"model": "whisper-1", "file": talk} | options)
        return caught.value.status_code, caught.value.body["message"]

    for options, status, complaint in [
        ({"file": ("a.mp3", b"")}, 400, "empty or damaged"),
        ({"file": ("a.flac", talk.read_bytes()[:20_000])}, 400, "is damaged"),
        ({"language": "ja"}, 400, "does not know"),
        ({"prompt": "Names"}, 400, "prompt"),
        ({"timestamp_granularities": ["word"]}, 400, "timestamp_granularities"),
        ({"stream": True}, 400, "stream"),
        ({"model": "other"}, 404, "toy-whisper"),
    ]:
        code, message = refusal(client, **options)
        assert code == status and complaint in message
    assert refusal(client.with_options(api_key="wrong"))[0] == 401
    with start([writer]) as deaf:
        assert refusal(client.with_options(base_url=f"{deaf.url}/v1"))[0] == 404
    monkeypatch.setattr(limits, "AUDIO_HOURS", 0.001)
    assert refusal(client)[0] == 413
    with pytest.raises(openai.BadRequestError, match="audio/transcriptions"):
        client.chat.completions.create(model="toy-whisper", messages=[{"role": "user", "content": "Hello"}])
