"""Write a model as an ONNX graph, for deployments that have none of our dependencies."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_swem.cli import scoring
from lightning_swem.errors import InputError
from lightning_swem.hub.folder import CONFIG_FILE, ONNX_FILE, TOKENIZER_FILES
from lightning_swem.hub.saving import write_file

if TYPE_CHECKING:
    from lightning_swem.serving.saved import SavedModel


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_model_argument(parser)
    parser.add_argument("--onnx", action="store_true", required=True, help="from token ids to logits and vectors")
    where = f"a .onnx file, or a folder for {ONNX_FILE} and the tokenizer (default: the model's own folder)"
    parser.add_argument("--output", metavar="PATH", type=Path, help=where)
    parsed = parser.parse_args(arguments)
    if find_spec("onnx") is None:
        raise InputError("Writing ONNX needs the onnx package; install lightning-swem with its extra, as in .[onnx].")

    from lightning_swem.serving.onnx.model import to_onnx
    from lightning_swem.serving.saved import SavedModel

    saved = SavedModel.open(parsed.model, parsed.revision)
    if saved.repo_id is not None and parsed.output is None:
        raise InputError(f"{parsed.model} is on the Hub, so name a local file or folder with --output.")
    output = parsed.output or Path(parsed.model)
    path, files = (output, {}) if output.suffix == ".onnx" else (output / ONNX_FILE, _missing_tokenizer(output, saved))
    files[path] = to_onnx(saved)
    path.parent.mkdir(parents=True, exist_ok=True)
    for target, content in files.items():
        write_file(target, content)
    print(f"Saved to {path}")


def _missing_tokenizer(folder: Path, saved: "SavedModel") -> dict[Path, bytes]:
    """The tokenizer's files that the folder lacks. Another model's are replaced only in an earlier export."""
    files = {folder / name: saved.files[name] for name in TOKENIZER_FILES}
    changed = {path: content for path, content in files.items() if not path.exists() or path.read_bytes() != content}
    is_export = (folder / ONNX_FILE).exists() and not (folder / CONFIG_FILE).exists()
    if not is_export and (clash := next((path for path in changed if path.exists()), None)):
        raise InputError(f"The export would overwrite {clash}, which is another model's; choose another folder.")
    return changed
