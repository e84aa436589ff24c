"""What the suite needs to know of the processor and its memory."""

import os
from pathlib import Path

# Troupe and OpenVINO both obey this part of the environment.
HOLD_TO_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}


def _cpu_info(label: str) -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((text.strip() for name, _, text in lines if name.strip() == label), "")


def processor_name() -> str:
    return _cpu_info("model name") or "an unnamed processor"


def peak_megabytes() -> float:
    """Of this process."""
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) / 1024


def is_held_to_avx2() -> bool:
    return HOLD_TO_AVX2.items() <= os.environ.items()


def has_any(*features: str) -> bool:
    return not set(features).isdisjoint(_cpu_info("flags").split())
