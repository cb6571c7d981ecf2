"""Write a model as an ONNX graph, or as a compressed folder."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_swem.artifact.folder import CONFIG_FILE, ONNX_FILE, TOKENIZER_FILES
from lightning_swem.artifact.saving import check_destination, write_model
from lightning_swem.cli import scoring
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError
from lightning_swem.core.files import atomic_write
from lightning_swem.core.options import check_options

if TYPE_CHECKING:
    from lightning_swem.artifact.model import Artifact

_MEGABYTES = 2  # the default size of a compressed folder


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_model_argument(parser)
    kinds = parser.add_mutually_exclusive_group(required=True)
    kinds.add_argument("--onnx", action="store_true", help="a graph from token ids to logits and vectors")
    kinds.add_argument("--compress", action="store_true", help="a model folder with pruned and quantised tables")
    size = f"the most that the compressed folder may take (default: {_MEGABYTES})"
    parser.add_argument("--megabytes", metavar="X", type=float, help=size)
    where = (
        f"for --onnx, a .onnx file, or a folder for {ONNX_FILE} and the tokenizer (default: the model's own); "
        "for --compress, a folder (default: MODEL-compressed)"
    )
    parser.add_argument("--output", metavar="PATH", type=Path, help=where)
    parsed = parser.parse_args(arguments)
    check_options({"megabytes": parsed.megabytes})
    if parsed.onnx and parsed.megabytes is not None:
        raise InputError("--megabytes goes with --compress.")

    from lightning_swem.fasttext.artifact import open_model

    saved = open_model(parsed.model, parsed.revision)
    saved.require_own("--onnx" if parsed.onnx else "--compress")
    if saved.repo_id is not None and parsed.output is None:
        raise InputError(f"{parsed.model} is on the Hub, so name a local file or folder with --output.")
    if parsed.onnx:
        _write_onnx(saved, parsed.output or Path(parsed.model))
    else:
        _write_compressed(saved, Path(parsed.model), parsed.output, parsed.megabytes or _MEGABYTES)


def _write_compressed(saved: "Artifact", model: Path, output: Path | None, megabytes: float) -> None:
    from lightning_swem.artifact.compressing import compress
    from lightning_swem.data.overwriting import refuse_overwriting
    from lightning_swem.inference.engine import load_network

    output = output or Path(f"{model.resolve()}-compressed")
    if output.resolve() == model.resolve():
        raise InputError("Compressing loses weights, so it does not replace the model; choose another --output.")
    refuse_overwriting(models=[saved.folder], new_model=output)
    check_destination(output)
    load_network(saved)  # which refuses a damaged model
    files = compress(saved, round(megabytes * 1e6)).files
    write_model(output, files)
    size = sum(map(len, files.values())) / 1e6
    say(f"Saved to {output}, in {size:.2f} MB. `lightning-swem evaluate` shows what that has cost.")


def _write_onnx(saved: "Artifact", output: Path) -> None:
    from lightning_swem.data.overwriting import refuse_overwriting
    from lightning_swem.onnx.model import to_onnx

    is_file = output.suffix == ".onnx"
    path = output if is_file else output / ONNX_FILE
    files = {} if is_file else _missing_tokenizer_files(output, saved)
    refuse_overwriting(path, *files, models=[saved.folder])
    files[path] = to_onnx(saved)
    for target, content in files.items():
        with atomic_write(target) as file:
            file.write(content)
    say(f"Saved to {path}")


def _missing_tokenizer_files(folder: Path, saved: "Artifact") -> dict[Path, bytes]:
    """Return the tokenizer's files that the folder lacks. Another model's are replaced only in an earlier export."""
    is_export = (folder / ONNX_FILE).exists() and not (folder / CONFIG_FILE).exists()
    files = {}
    for name in TOKENIZER_FILES:
        path = folder / name
        if is_export or not path.exists():
            files[path] = saved.files[name]
        elif path.read_bytes() != saved.files[name]:
            raise InputError(f"The export would overwrite {path}, which is another model's; choose another folder.")
    return files
