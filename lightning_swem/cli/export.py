"""The commands `export`, `import` and `push`, which write a saved model in another form or place."""

from argparse import Namespace
from pathlib import Path

from lightning_swem.artifact.folder import CONFIG_FILE, ONNX_FILE, TOKENIZER_FILES
from lightning_swem.artifact.hub import Destination
from lightning_swem.artifact.model import NOTES_FILE, Artifact
from lightning_swem.artifact.saving import check_destination, write_model
from lightning_swem.cli.flags import MEGABYTES
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError
from lightning_swem.core.files import atomic_write
from lightning_swem.core.notices import without_notices
from lightning_swem.data.overwriting import refuse_overwriting
from lightning_swem.fasttext.artifact import ImportedArtifact, open_model
from lightning_swem.inference.predictor import Predictor


def export_command(parsed: Namespace) -> None:
    if parsed.onnx and parsed.megabytes is not None:
        raise InputError("--megabytes goes with --compress.")
    saved = open_model(parsed.model, parsed.revision)
    saved.require_own("--onnx" if parsed.onnx else "--compress")
    if saved.repo_id is not None and parsed.output is None:
        raise InputError(f"{parsed.model} is on the Hub, so name a local file or folder with --output.")
    if parsed.onnx:
        _write_onnx(saved, parsed.output or Path(parsed.model))
    else:
        _write_compressed(saved, Path(parsed.model), parsed.output, parsed.megabytes or MEGABYTES)


def _write_compressed(saved: Artifact, model: Path, output: Path | None, megabytes: float) -> None:
    from lightning_swem.artifact.compressing import compress

    output = output or Path(f"{model.resolve()}-compressed")
    if output.resolve() == model.resolve():
        raise InputError("Compressing loses weights, so it does not replace the model; choose another --output.")
    _check_copy(saved, output)
    files = compress(saved, round(megabytes * 1e6)).files
    write_model(output, files)
    size = sum(map(len, files.values())) / 1e6
    say(f"Saved to {output}, in {size:.2f} MB. `lightning-swem evaluate` shows what that has cost.")


def _check_copy(saved: Artifact, output: Path) -> None:
    """Refuse a folder that a copy of the model cannot go to, and a damaged model, which must not replace another."""
    refuse_overwriting(models=[saved.folder], new_model=output)
    check_destination(output)
    with without_notices():  # a pair model would warn against using its vectors for search
        Predictor(saved).encode([""])


def _write_onnx(saved: Artifact, output: Path) -> None:
    from lightning_swem.onnx.model import to_onnx
    from lightning_swem.onnx.web import exported_tokenizer, web_files

    is_file = output.suffix == ".onnx"
    path = output if is_file else output / ONNX_FILE
    names = [] if is_file else _missing_tokenizer_files(output, saved)
    refuse_overwriting(path, *map(output.joinpath, names), models=[saved.folder])
    files = {path.name: to_onnx(saved)} | {name: exported_tokenizer(saved.files[name]) for name in names}
    if not is_file:
        files |= web_files(saved)
    for name, content in files.items():
        with atomic_write(path.with_name(name)) as file:
            file.write(content)
    say(f"Saved to {path}")


def _missing_tokenizer_files(folder: Path, saved: Artifact) -> list[str]:
    """Name the tokenizer's files that the folder lacks. Another model's are replaced only in an earlier export."""
    is_export = (folder / ONNX_FILE).exists() and not (folder / CONFIG_FILE).exists()
    names = []
    for name in TOKENIZER_FILES:
        path = folder / name
        if is_export or not path.exists():
            names.append(name)
        elif path.read_bytes() != saved.files[name]:
            raise InputError(f"The export would overwrite {path}, which is another model's; choose another folder.")
    return names


def import_command(parsed: Namespace) -> None:
    saved = open_model(parsed.model, parsed.revision)
    if saved.folder and saved.folder.is_dir():
        raise InputError(f"{parsed.model} is a model folder already, which every command takes as it is.")
    _check_copy(saved, parsed.output)
    files = saved.folder_files() if isinstance(saved, ImportedArtifact) else saved.files
    write_model(parsed.output, {name: content for name, content in files.items() if name != NOTES_FILE})
    say(f"Saved to {parsed.output}")


def push_command(parsed: Namespace) -> None:
    destination = Destination(parsed.repo_id, False if parsed.public else parsed.private or None, parsed.revision)
    refuse_overwriting(models=[parsed.folder])
    saved = open_model(parsed.folder, needs_tokenizer=False)  # refuses files of different models
    if saved.folder and saved.folder.is_file():
        raise InputError(f"{saved.folder} is one file; push the folder that `lightning-swem import` writes of it.")
    say(destination.upload(parsed.folder))
