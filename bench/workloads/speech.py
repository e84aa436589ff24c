"""Silero VAD, and a recording to try it on."""

import subprocess
import tempfile
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.running import output_of
from workloads.catalog import MODELS, cached

RATE = 16000


def _fetch_speech(path: Path) -> None:
    """A LibriVox reading of Sense and Sensibility at 16 kHz, from CMU PocketSphinx's test data."""
    with tempfile.TemporaryDirectory() as folder:
        download = ["apt-get", "download", "-qq", "pocketsphinx-testdata"]
        subprocess.run(download, cwd=folder, check=True)
        output_of(["dpkg-deb", "--extract", next(Path(folder).iterdir()), folder])
        with path.open("wb") as samples:
            for name in sorted(Path(folder).glob("**/librivox/*.wav")):
                with wave.open(str(name)) as recording:
                    samples.write(recording.readframes(recording.getnframes()))


def silero() -> Path:
    return MODELS["silero"].path()


def recording() -> NDArray[np.int16]:
    return np.fromfile(cached("speech.pcm", _fetch_speech), np.int16)
