"""The results page's section on Node and the browser."""

from benchmarks.stored import JsonObject, load
from lightning_swem.core.escaping import table

_RUNTIMES = ("node", "chromium")


def _download(sizes: JsonObject) -> str:
    return f"{sizes['bytes'] / 1e6:.1f} MB ({sizes['gzip_bytes'] / 1e6:.1f} with gzip)"


def parts() -> dict[str, str]:
    stored = load("web")
    machine = stored["machine"]
    models = stored["models"]
    rows = [
        [
            name,
            f"{100 * model['accuracy']:.1f}",
            f"{model['folder_bytes'] / 1e6:.1f} MB",
            _download(model["export"]),
            f"{model['chromium']['ready_ms'] / 1000:.1f} s",
            *(f"{model[runtime]['median_ms']:.1f} ms" for runtime in _RUNTIMES),
            f"{model['python_ms']:.2f} ms",
        ]
        for name, model in models.items()
    ]
    header = ["", "Accuracy", "Folder", "Export", "Page ready", "One text: Node", "Chromium", "`Predictor`"]
    difference = max(model[runtime]["largest_difference"] for model in models.values() for runtime in _RUNTIMES)
    return {
        "web": table(header, rows),
        "web_machine": f"{machine['processor']}, Node {machine['node']}, Chromium {machine['chromium']}",
        "web_rows": str(stored["rows"]),
        "web_runtime": _download(stored["runtime"]),
        "web_difference": f"{difference:.0e}",
    }
