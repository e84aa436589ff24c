"""Compares Kokoro's speech in real voices with ONNX Runtime's."""

import json
from pathlib import Path

import numpy as np
from scipy.signal import stft

from harness.running import Array, Feeds, Runner, print_heading, print_row
from peers.ort_peer import make_session
from workloads.catalog import cached, download
from zoo_models import KOKORO, KOKORO_REPOSITORY

SENTENCES = (
    "həlˈoʊ wˈɜːld.",  # noqa: RUF001
    "ðə nˈaɪt tɹˈeɪn lˈiːvz fɹʌm plˈætfɔːɹm fˈɔːɹ.",  # noqa: RUF001
    "nˈiːd ðə dˈoʊ, ænd lˈɛt ɪt ɹˈaɪz.",  # noqa: RUF001
)


def _requests(voice: Path) -> list[Feeds]:
    tokenizer = cached(
        "kokoro-tokenizer.json", lambda path: download(KOKORO_REPOSITORY, "tokenizer.json", path)
    )
    numbers = json.loads(tokenizer.read_bytes())["model"]["vocab"]
    style_by_length = np.fromfile(voice, np.float32).reshape(-1, 1, 256)
    return [
        {
            "input_ids": np.array([[0, *(numbers[phoneme] for phoneme in sentence), 0]]),
            "style": style_by_length[len(sentence)],
            "speed": np.ones(1, np.float32),
        }
        for sentence in SENTENCES
    ]


def _distance(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))


def _figures(actual: Array, expected: Array) -> tuple[float, float, float]:
    spectra = (np.abs(stft(wave.ravel(), nperseg=1024)[2]) for wave in (actual, expected))
    loudness = float(np.linalg.norm(actual) / np.linalg.norm(expected))
    return _distance(actual, expected), _distance(*spectra), loudness


def compare_speech(runner: Runner, voices: list[Path]) -> None:
    path = KOKORO.path()
    requests = [feeds for voice in voices for feeds in _requests(voice)]

    def peer(optimize: bool) -> list[Array]:
        session = make_session(path, threads=1, optimize=optimize)
        return [session.run(None, feeds)[0] for feeds in requests]

    expected = peer(optimize=True)
    contenders = {
        "Troupe": [runner.run(path, feeds)[0] for feeds in requests],
        "ONNX Runtime without its optimiser": peer(optimize=False),
    }
    print_heading("Kokoro against ONNX Runtime", "Waveform", "Spectrogram", "Loudness")
    for name, waves in contenders.items():
        columns = zip(*map(_figures, waves, expected), strict=True)
        print_row(name, *(f"{min(each):.2f} to {max(each):.2f}" for each in columns))
