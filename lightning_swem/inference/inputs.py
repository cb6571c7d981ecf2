"""Turns what a caller gives, which may be strings, records or a table, into the strings that a model tokenizes."""

from collections.abc import Iterable, Mapping
from typing import Any

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import is_missing
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.modeling.records import RESERVED, template_of
from lightning_swem.text.strings import as_texts

Rows = Iterable[str | Mapping[str, object]]  # or a pandas, polars or Arrow table


def as_records(rows: Any) -> tuple[list[str] | None, Any]:
    """Return a table's column names and its rows as records. Anything else is returned as it is, without names."""
    if hasattr(rows, "column_names"):  # Arrow's, or a Dataset
        return list(rows.column_names), rows.to_pylist() if hasattr(rows, "to_pylist") else list(rows)
    if hasattr(rows, "to_dicts"):  # polars'
        return rows.columns, rows.to_dicts()
    if hasattr(rows, "to_records"):  # pandas', whose columns may be numbered
        return list(map(str, rows.columns)), rows.rename(columns=str).to_dict("records")
    return None, rows


class Renderer:
    """Gives each row's string, as training made it. A model without a template joins its text columns."""

    def __init__(self, config: ModelConfig) -> None:
        self.template = template_of(config)
        self._names = (config.columns or {}).get("text", ["text"])
        self.reads_text_field = self.template is not None and "text" in self.template.texts

    def __call__(self, rows: Rows) -> list[str]:
        columns, rows = as_records(rows)
        if columns is not None:
            names = self.template.columns if self.template else self._names
            if lacking := [name for name in names if name not in columns and name.split(".")[0] not in columns]:
                raise InputError(f"The table has no column {listing(lacking)}, which the model reads.")
        if isinstance(rows, Mapping) and self.template:
            raise InputError("Expected a list of records but got a dict; put a single record in a list.")
        if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable) or hasattr(rows, "to_pylist"):
            rows = as_texts(rows)  # which says what is wrong
        values: list = list(rows)
        if not self.template and set(map(type, values)) == {str}:
            return values
        return as_texts(list(map(self._render, range(len(values)), values)))

    def for_teacher(self, row: Any) -> object:
        """Return only what a teacher saw of a row in training: its text, or its text fields."""
        if not isinstance(row, Mapping):
            return row
        (text,) = self([row])
        return dict(zip(self.template.texts, self.template.texts_of(text), strict=True)) if self.template else text

    def named_fields(self, row: Any) -> object:
        """Return a record without the fields that the model does not read."""
        if not isinstance(row, Mapping):
            return row
        names = self.template.columns if self.template else self._names
        return {key: row[key] for key in row if any(key in (name, name.partition(".")[0]) for name in names)}

    def _render(self, index: int, row: Any) -> object:
        if not hasattr(row, "keys"):  # a pandas row has them too
            return RESERVED.sub(" ", row) if self.template and isinstance(row, str) else row
        try:
            if self.template:
                return self.template.render_record(row)
            return "\n".join(str(row[name]) for name in self._names if not is_missing(row[name]))
        except KeyError as error:
            raise InputError(f"The record at index {index} has no {error}, which the model reads.") from None
        except ValueError as error:
            raise InputError(str(error).replace("The record", f"The record at index {index}")) from None
