"""Checks and times pipelines: many streams, many callers, overload, swaps, speech and video."""

import multiprocessing
import os
import re
import shutil
import sys
import time
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.running import (
    PROGRAMS,
    TOLERANCE,
    compared,
    difference,
    output_of,
    print_heading,
    print_row,
    run_parts,
)
from peers.ort_peer import make_session
from workloads.catalog import MODELS
from workloads.real_inputs import picture
from workloads.speech import RATE, recording, silero

PROGRAM = PROGRAMS / "pipelines"
STREAMS = 1000
CHUNKS_EACH = 60
CHUNK, CONTEXT = 512, 64

Floats = NDArray[np.float32]


def _chunks() -> Floats:
    """A row for each stream. Each starts at another place in the recording."""
    samples = (recording() / 32768).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(samples, CONTEXT + CHUNK)
    starts = np.linspace(0, len(windows) - CHUNKS_EACH * CHUNK, STREAMS).astype(int)
    return np.asarray(windows[starts[:, None] + CHUNK * np.arange(CHUNKS_EACH)], np.float32)


def _peer_streams(chunks: Floats) -> tuple[Floats, float]:
    """ONNX Runtime's scores on one thread, a call for each chunk, and how many it did a second."""
    session = make_session(silero(), threads=1, optimize=True)
    scores = np.zeros(chunks.shape[:2], np.float32)
    rate = np.array(RATE)
    start = time.perf_counter()
    for stream, own in enumerate(chunks):
        state = np.zeros((2, 1, 128), np.float32)
        for step, chunk in enumerate(own[:, None]):
            score, state = session.run(None, {"input": chunk, "state": state, "sr": rate})
            scores[stream, step] = score.item()
    return scores, scores.size / (time.perf_counter() - start)


def streams(folder: Path) -> bool:
    chunks = _chunks()
    np.save(folder / "chunks.npy", chunks)
    cores = sorted(os.sched_getaffinity(0))

    def ours(mode: str, threads: int) -> tuple[Floats, str]:
        files = [folder / "chunks.npy", str(threads), folder / "scores.npy"]
        printed = output_of([PROGRAM, mode, silero(), *map(str, files)])
        return np.load(folder / "scores.npy"), printed

    alone, _ = ours("alone", 1)
    print_heading("Cores", "Chunks a second", "ONNX Runtime", "Ratio", "From alone", "From peer")
    gaps = []
    for count in sorted({1, len(cores)}):
        # The thread that pushes has to share these too.
        os.sched_setaffinity(0, cores[:count])
        our_rates, peer_rates = [], []
        for _ in range(5):
            scores, printed = ours("streams", count)
            our_rates.append(float(printed))
            with multiprocessing.Pool(count) as pool:
                shares = pool.map(_peer_streams, np.array_split(chunks, count))
            peer_rates.append(sum(rate for _, rate in shares))
            expected = np.concatenate([share for share, _ in shares])
            gaps.append((difference(scores, alone), difference(scores, expected)))
        from_alone, from_peer = np.max(gaps, axis=0)
        figures = compared(our_rates, peer_rates, ",.0f")
        print_row(count, figures, f"{from_alone:.1e}", f"{from_peer:.1e}")
    return bool(np.max(gaps) <= TOLERANCE)


def speech(folder: Path) -> bool:
    """The example's lines, against what transformers makes of the same stretches of sound."""
    import transformers  # It takes seconds to import.

    samples = recording()
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    printed = output_of([PROGRAMS / "speech_pipeline", folder / "speech.wav"])
    lines = re.findall(r"\[([\d.]+) - ([\d.]+)\] (.*)", printed)

    name = "openai/whisper-tiny"
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    print_heading("From", "To", "Text", "As transformers")
    verdicts = []
    for start, end, text in lines:
        first, last = (CHUNK * round(float(seconds) * RATE / CHUNK) for seconds in (start, end))
        inputs = processor(samples[first:last] / 32768, sampling_rate=RATE, return_tensors="pt")
        tokens = model.generate(**inputs, do_sample=False)[0]
        expected = processor.decode(tokens, skip_special_tokens=True).strip()
        verdicts.append(text == expected)
        print_row(start, end, text, "yes" if verdicts[-1] else expected)
    return all(verdicts) and float(lines[-1][1]) > len(samples) / RATE - 1


def _panned(photograph: str, frames: int, folder: Path) -> Path:
    """A video at 30 frames a second, in which the view sways over a photograph."""
    path = folder / f"{Path(photograph).stem}-{frames}.mp4"
    view = "scale=704:528:force_original_aspect_ratio=increase,crop=640:480:(iw-ow)/2+30*sin(t)"
    reading = ["-v", "error", "-loop", "1", "-framerate", "30", "-i", str(picture(photograph))]
    output_of(
        ["ffmpeg", *reading, "-vf", view, "-frames:v", str(frames), "-pix_fmt", "yuv420p", path]
    )
    return path


def video(folder: Path) -> bool:
    """Four live sources, against the time that a frame from each takes when none is dropped."""
    if shutil.which("ffmpeg") is None:
        print("\nskipped: the videos are made with the ffmpeg command, which is not installed")
        return True
    photographs = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png")

    def play(frames: int, *flags: str) -> str:
        videos = [_panned(each, frames, folder) for each in photographs]
        return output_of(
            [PROGRAMS / "video_pipeline", *videos, f"--output-dir={folder}/out", *flags]
        )

    lap = 1000 * float(re.findall(r"results in ([\d.]+) s", play(10))[0]) / 10
    rows = re.findall(
        r"(\d+) frames .* (\d+) dropped, the oldest result (\d+) ms", play(900, "--live")
    )
    print_heading("Source", "Results", "Dropped", "Oldest in ms", f"In laps of {lap:.0f} ms")
    for name, (results, dropped, oldest) in zip(photographs, rows, strict=True):
        print_row(Path(name).stem, results, dropped, oldest, f"{int(oldest) / lap:.2f}")
    return all(int(results) + int(dropped) == 900 for results, dropped, _ in rows)


def _show(*arguments: str | Path) -> bool:
    """The program fails if an item is lost."""
    print("\n" + output_of([PROGRAM, *arguments]), end="", flush=True)
    return True


PARTS = {
    "streams": streams,
    "callers": lambda _: _show("callers", MODELS["minilm"].path()),
    "overload": lambda _: _show("overload"),
    "swaps": lambda _: _show("swaps", silero()),
    "speech": speech,
    "video": video,
}


def main() -> int:
    return run_parts(__doc__, list(PARTS), lambda name, folder: PARTS[name](folder))


if __name__ == "__main__":
    sys.exit(main())
