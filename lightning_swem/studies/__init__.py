"""The SWEM paper's analyses, on any data. Each has `measure`, to JSON values, and `describe` and `draw`, from them."""
