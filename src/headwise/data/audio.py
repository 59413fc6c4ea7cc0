"""The sound of an audio or video file, as one channel at Whisper's rate. FFmpeg decodes it, through PyAV."""

import os
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from headwise.data.spectrogram import RATE
from headwise.errors import HeadwiseError, missing_extra

if TYPE_CHECKING:
    from av import AudioFrame

# Playlists are left out, since FFmpeg would open whatever files and addresses they name.
_CONTAINERS = "aac,ac3,aiff,amr,asf,au,avi,caf,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav"
_LENGTH_IS_GUESSED = "aac", "ac3", "amr", "mp3", "mpeg", "mpegts"  # from the bit rate, or the last packet
_NO_GAPS = "flac", "ogg"  # their clocks count samples. Others may skip where a recorder was paused.
_CANCELLED = 0.25  # a mix this much weaker than it should be has a channel that was wired backwards
_BLOCK_SECONDS = 5
_GAPS = 0.1, 600  # seconds. A shorter gap in a file's clock is rounding, and a longer one is a reset.


def require_decoder() -> Any:
    try:
        import av
    except ModuleNotFoundError as error:
        raise missing_extra("PyAV", "speech") from error
    return av


class AudioFile:
    """Iterate once for blocks of samples, so that no recording is ever whole in memory."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name, self._av = name, require_decoder()
        self.damage: str | None = None  # after reading, a sentence on any part that was lost
        if _is_cut_wav(file):
            self.damage = f"{name} is damaged: its end is missing."
        try:
            self._container = self._av.open(
                file, "r", container_options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore"
            )
        except (self._av.FFmpegError, OSError, ValueError):  # the last two come from seeking past its ends
            raise HeadwiseError(
                f"{name} is empty or damaged, or is not audio or video. "
                "headwise reads WAV, FLAC, MP3, Ogg, M4A, MP4, WebM and their like."
            ) from None
        self._stream = self._container.streams.best("audio")
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            raise HeadwiseError(f"{name} has no sound track that can be read.")

    @property
    def declared_seconds(self) -> float | None:
        """The length of the sound, if the file states it."""
        stream, container = self._stream, self._container
        if stream.duration:
            return float(stream.duration * stream.time_base)
        is_alone = len(container.streams) == 1
        return container.duration / self._av.time_base if container.duration and is_alone else None

    def __iter__(self) -> Iterator[np.ndarray]:
        kind, declared, count = self._container.format.name, self.declared_seconds, 0
        # The optional header that gives an MP3 a start time also counts its frames.
        is_exact = kind not in _LENGTH_IS_GUESSED or (kind == "mp3" and self._stream.start_time)
        with self._container:
            # A broadcast may change its rate or channels part-way, and a resampler takes only one kind.
            for _, frames in groupby(self._without_gaps(), _kind):
                for block in self._resampled(frames):
                    count += len(block)
                    yield block
        if not count:
            raise HeadwiseError(f"{self.name} is empty or damaged: it holds no sound.")
        if is_exact and declared and count / RATE < declared - 1:
            self.damage = (
                f"{self.name} is damaged: only {count / RATE:,.1f} of its {declared:,.1f} s could be read."
            )

    def _resampled(self, frames: Iterator["AudioFrame"]) -> Iterator[np.ndarray]:
        resampler = self._av.AudioResampler("flt", rate=RATE, frame_size=_BLOCK_SECONDS * RATE)
        try:
            for frame in frames:
                frame.pts = None
                yield from map(_samples, resampler.resample(frame))
            yield from map(_samples, resampler.resample(None))
        except self._av.FFmpegError as error:
            raise HeadwiseError(f"The sound of {self.name} cannot be converted: {error.strerror}.") from None

    def _without_gaps(self) -> Iterator["AudioFrame"]:
        """Silence fills what the sound track lacks, so that subtitles stay in time with the picture."""
        expected = (self._container.start_time or 0) / self._av.time_base
        for frame in self._decoded():
            start = expected if frame.time is None else frame.time
            if _GAPS[0] < start - expected < _GAPS[1]:
                if self._container.format.name in _NO_GAPS:
                    self._note_damage(expected)
                yield from self._silence(start - expected)
            expected = start + frame.samples / frame.rate
            yield frame

    def _silence(self, seconds: float) -> Iterator["AudioFrame"]:
        for left in range(round(seconds * RATE), 0, -RATE):
            frame = self._av.AudioFrame.from_ndarray(
                np.zeros((1, min(left, RATE)), np.float32), "flt", "mono"
            )
            frame.rate = RATE
            yield frame

    def _decoded(self) -> Iterator["AudioFrame"]:
        seconds = 0.0
        try:
            for packet in self._container.demux(self._stream):
                try:
                    frames = packet.decode()
                except self._av.FFmpegError:
                    frames = []
                    if not bytes(packet).startswith((b"ID3", b"TAG")):  # as where two MP3s were joined
                        self._note_damage(seconds)
                seconds += sum(frame.samples / frame.rate for frame in frames)
                yield from frames
        except (self._av.FFmpegError, OSError, ValueError):
            self._note_damage(seconds)

    def _note_damage(self, seconds: float) -> None:
        self.damage = self.damage or f"{self.name} is damaged at {seconds:,.1f} s, so some sound is missing."


def _kind(frame: "AudioFrame") -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.rate


def _samples(frame: "AudioFrame") -> np.ndarray:
    """The mean of the channels. FFmpeg's own mix would leave out whichever it takes for a subwoofer."""
    # A file of floats can hold any number at all.
    channels = np.nan_to_num(frame.to_ndarray()).clip(-(2**15), 2**15).reshape(frame.samples, -1).T.copy()
    mean = channels.mean(0)
    loudest = max(channels, key=np.std)
    return mean if mean.std() > _CANCELLED * loudest.std() / len(channels) else loudest


def _is_cut_wav(file: BinaryIO) -> bool:
    """FFmpeg says nothing of a WAV that is shorter than its header. One from a pipe states no real size."""
    if not file.seekable():
        return False
    start, header = file.tell(), file.read(8)
    stated, size = int.from_bytes(header[4:], "little"), file.seek(0, os.SEEK_END) - start
    file.seek(start)
    return header[:4] == b"RIFF" and size < stated < 2**31 - 2**16
