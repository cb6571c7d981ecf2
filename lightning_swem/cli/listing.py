from lightning_swem.cli.writing import FORMATS_HELP as FORMATS_HELP  # SHIM
from lightning_swem.cli.writing import LIST_SUFFIXES as SUFFIXES  # SHIM # noqa
from lightning_swem.cli.writing import check_rows as check_rows  # SHIM
from lightning_swem.cli.writing import text_columns as text_columns  # SHIM
from lightning_swem.cli.writing import write_rows as write_rows  # SHIM
