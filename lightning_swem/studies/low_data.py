from lightning_swem.studies.swem import low_data_table as curve_table  # SHIM # noqa
