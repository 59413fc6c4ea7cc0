import io
import random
import wave

import av
import numpy as np
import pytest
import transformers

from headwise import HeadwiseError
from headwise.data.audio import AudioFile
from headwise.data.spectrogram import log_mel, model_input


def read(content):
    file = AudioFile(io.BytesIO(content), "talk")
    return np.concatenate(list(file)), file.damage


def tone(seconds, rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(seconds * rate)) / rate)


@pytest.mark.parametrize(
    ("suffix", "codec", "rate", "layout", "channels"),
    [
        ("wav", "pcm_u8", 8000, "mono", 1),
        ("wav", "pcm_s24le", 96000, "5.1", 6),
        ("wav", "pcm_f32le", 22050, "stereo", 2),
        ("flac", "flac", 44100, "stereo", 2),
        ("mp3", "libmp3lame", 44100, "stereo", 2),
        ("ogg", "libopus", 48000, "mono", 1),
        ("m4a", "aac", 32000, "stereo", 2),
        ("webm", "libopus", 48000, "stereo", 2),
    ],
)
def test_any_format_gives_the_same_pitch_loudness_and_length(
    write_sound, tmp_path, suffix, codec, rate, layout, channels
):
    path = write_sound(tmp_path / f"a.{suffix}", np.tile(tone(2, rate), (channels, 1)), rate, codec, layout)
    samples, damage = read(path.read_bytes())
    second = samples[8000:24000]
    assert damage is None and len(samples) == pytest.approx(32000, abs=800)
    assert np.abs(np.fft.rfft(second)).argmax() == 440
    assert second.std() == pytest.approx(0.5 / 2**0.5, rel=0.1)


@pytest.mark.parametrize("channels", [2, 3, 4, 6, 9, 16])
def test_every_channel_of_a_plain_wav_is_heard(channels):
    """A recorder of many microphones names no layout, so none of them is a subwoofer to leave out."""
    for only in range(channels):
        grid = np.zeros((8000, channels))
        grid[:, only] = tone(0.5, 16000)
        with wave.open(file := io.BytesIO(), "wb") as out:
            out.setparams((channels, 2, 16000, 0, "NONE", ""))
            out.writeframes((grid * 32767).astype("<i2").tobytes())
        assert read(file.getvalue())[0].std() > 0.1 / channels


def test_channels_that_cancel_are_still_heard(write_sound, tmp_path):
    path = write_sound(tmp_path / "a.wav", np.stack([tone(1, 16000), -tone(1, 16000)]), layout="stereo")
    assert read(path.read_bytes())[0].std() > 0.3


def test_a_wav_from_a_pipe_is_not_damaged(write_sound, babble, tmp_path):
    content = bytearray(write_sound(tmp_path / "a.wav", babble(1)).read_bytes())
    size = content.index(b"data") + 4
    content[4:8] = content[size : size + 4] = b"\xff" * 4
    samples, damage = read(bytes(content))
    assert (len(samples), damage) == (16000, None)


def video(sound_from):
    with av.open(file := io.BytesIO(), "w", format="matroska") as container:
        pictures = container.add_stream("mpeg4", 5, width=16, height=16)
        sound = None if sound_from is None else container.add_stream("flac", 16000, layout="mono")
        for _ in range(20):
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        if sound:
            frame = av.AudioFrame.from_ndarray(tone(1, 16000).astype(np.float32)[None], "flt", "mono")
            frame.rate, frame.pts = 16000, sound_from * 16000
            container.mux([*sound.encode(frame), *sound.encode(None)])
    return file.getvalue()


def test_a_video_s_sound_keeps_time_with_its_picture():
    samples, damage = read(video(sound_from=2))
    assert damage is None and np.flatnonzero(samples)[0] == pytest.approx(32000, abs=50)
    with pytest.raises(HeadwiseError, match="talk has no sound track"):
        read(video(sound_from=None))


def test_the_rate_may_change_part_way(write_sound, tmp_path):
    parts = [write_sound(tmp_path / f"{rate}.aac", tone(1, rate), rate, "aac") for rate in (16000, 48000)]
    samples, _ = read(b"".join(part.read_bytes() for part in parts))
    assert len(samples) == pytest.approx(32000, abs=3000)


@pytest.mark.parametrize(
    ("suffix", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("webm", "libopus"), ("mp3", "libmp3lame")]
)
def test_a_file_that_is_cut_short_says_so(write_sound, babble, tmp_path, suffix, codec):
    content = write_sound(tmp_path / f"a.{suffix}", babble(8), codec=codec).read_bytes()
    samples, damage = read(content[: len(content) // 2])
    assert "talk is damaged" in damage and 2 < len(samples) / 16000 < 6


@pytest.mark.parametrize(("suffix", "codec"), [("flac", "flac"), ("ogg", "libopus"), ("mp3", "libmp3lame")])
def test_a_hole_in_the_middle_is_damage(write_sound, babble, tmp_path, suffix, codec):
    content = bytearray(write_sound(tmp_path / f"a.{suffix}", babble(12), codec=codec).read_bytes())
    sixth = len(content) // 6
    content[3 * sixth : 4 * sixth] = bytes(sixth)
    assert "talk is damaged" in read(bytes(content))[1]


def test_two_mp3s_end_to_end_are_whole(write_sound, babble, tmp_path):
    samples, damage = read(2 * write_sound(tmp_path / "a.mp3", babble(3), codec="libmp3lame").read_bytes())
    assert damage is None and len(samples) / 16000 == pytest.approx(6, abs=0.3)


def test_a_playlist_is_not_followed(write_sound, babble, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sound(tmp_path / "other.wav", babble(1))
    with pytest.raises(HeadwiseError, match="not audio or video"):
        read(b"ffconcat version 1.0\nfile other.wav\n")


def test_damage_is_never_a_traceback(write_sound, babble, tmp_path):
    chance, refused = random.Random(0), 0
    for suffix, codec in ("wav", "pcm_f32le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("m4a", "aac"):
        whole = write_sound(tmp_path / f"a.{suffix}", babble(0.5), codec=codec).read_bytes()
        for _ in range(40):
            content = bytearray(whole[: chance.choice([len(whole), chance.randrange(100)])])
            for _ in range(8 if content else 0):
                content[chance.randrange(min(len(content), chance.choice([60, 10**6])))] = chance.randrange(
                    256
                )
            try:
                assert np.isfinite(read(bytes(content))[0]).all()
            except HeadwiseError as error:
                refused += "talk" in str(error)
    assert 40 < refused < 160


@pytest.mark.parametrize("bands", [80, 128])
def test_the_spectrogram_is_that_of_transformers_however_the_samples_arrive(bands):
    chance = np.random.default_rng(bands)
    samples = chance.normal(0, 0.1, 50_123).astype(np.float32)
    blocks = np.split(samples, sorted([3, 150, 150, *chance.integers(len(samples), size=9)]))
    theirs = transformers.WhisperFeatureExtractor(bands)(samples, sampling_rate=16000).input_features[0]
    assert np.abs(model_input(np.concatenate(list(log_mel(blocks, bands))), 3000) - theirs).max() < 1e-4
