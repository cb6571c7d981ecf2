"""The results page's section on `filter`."""

from typing import Any

from benchmarks.stored import load
from lightning_swem.artifact.markdown import table

_FORMATS = {"jsonl": "JSON Lines", "jsonl.gz": "gzip", "jsonl.zst": "Zstandard", "parquet": "Parquet"}


def _row(case: dict[str, Any]) -> list[str]:
    def rate(name: str) -> str:
        return f"{case['bytes'] / 1e6 / case[name]['seconds']:.0f}"

    def rival(name: str) -> str:
        return f"{rate(name)} ({case[name]['seconds'] / case['ours']['seconds']:.2f})" if name in case else ""

    size, memory = f"{case['bytes'] / 1e6:,.0f}", f"{case['ours']['peak_bytes'] / 1e6:.0f}"
    return [_FORMATS[case["format"]], size, rate("ours"), rival("loop"), rival("tuned"), memory]


def parts() -> dict[str, str]:
    stored = load("filtering")
    header = ["Shards", "MB", "`filter`, MB a second", "fastText loop", "Tuned loop", "Our largest process, MB"]
    machine = f"{stored['cores']} cores ({stored['processor']})"
    return {"filtering": table(header, list(map(_row, stored["cases"]))), "filtering_machine": machine}
