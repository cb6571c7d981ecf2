"""A folder for each class, with a file for each text."""

from pathlib import Path

from lightning_swem.artifact.folder import holds_model
from lightning_swem.core import limits
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import RowNotices, notice
from lightning_swem.data.readers.files import TABLE_SUFFIXES
from lightning_swem.data.readers.source import Source, suffix_of
from lightning_swem.data.tables import Reading, Rows, Table, refuse_long_text

_CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in _CLUTTER)


def is_unlabelled(folder: Path) -> bool:
    """Whether its files are texts of no class, as those of IMDb's train/unsup are. A class has test texts too."""
    name, test = folder.name.lower(), folder.parent.parent / "test"
    if name in ("unsup", "unsupervised") and folder.parent.name in ("train", "test") and test.is_dir():
        return folder.is_dir() and not (test / folder.name).is_dir()
    return folder.is_dir() and name in ("unsup", "unlabeled", "unlabelled")


def class_files(folder: Path) -> tuple[list[tuple[str | None, Path]], list[Path]]:
    """Each text's label and file; and the folders that are passed over, because a model was saved there."""
    models: list[Path] = []

    def within(inner: Path) -> list[Path]:
        if holds_model(inner):
            models.append(inner)
            return []
        nested = (within(path) if path.is_dir() and not path.is_symlink() else [path] for path in visible(inner))
        return [file for files in nested for file in files if file.is_file()]

    classes = [child for child in visible(folder) if child.is_dir() and not is_unlabelled(child)]
    if is_unlabelled(folder) and not classes:
        return [(None, file) for file in within(folder)], models
    return [(child.name, file) for child in classes for file in within(child)], models


def read_class_folders(folder: Path, reading: Reading) -> Table:
    """Its columns are the `text`, the `label`, and the file's `path` within `folder`."""
    files, models = class_files(folder)
    for model in models:
        notice(f"{model} holds a model, so its files are not read as texts.")
    if table := next((file for _, file in files if suffix_of(file.name) in TABLE_SUFFIXES), None):
        raise InputError(f"In a folder for each class, each file is one text, but {table} is a table; name one file.")
    for child in filter(is_unlabelled, visible(folder)):
        notice(f"{child} is taken for unlabeled texts; if it is a class, rename it.")
    if not is_unlabelled(folder) and (beside := sum(path.is_file() for path in visible(folder))):
        notice(f"{folder} has a folder for each class, so the files beside them ({beside:,}) are not read.")
    notices = RowNotices(str(folder), "File")

    def select(columns: list[str]) -> Rows:
        for number, (label, file) in enumerate(files, 1):
            row = {"text": _text(file, reading, notices, number), "label": label}
            row["path"] = file.relative_to(folder).as_posix()
            yield number, [row[column] for column in columns]

    return Table(notices, ["text", "label", "path"], select, class_names={"label": []}, has_own_names=False)


def _text(file: Path, reading: Reading, notices: RowNotices, number: int) -> str:
    lines, size = [], 0
    try:
        for line in Source(file, reading).lines():
            lines.append(line)
            if (size := size + len(line)) > limits.TEXT_CHARACTERS:
                raise refuse_long_text(notices, number)
    except InputError as error:
        if not reading.is_lenient:
            raise
        notices.add(number, f"is read as an empty text: {str(error).rstrip('.')}")
        return ""
    return "".join(lines)
