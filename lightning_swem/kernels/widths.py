"""What `lanes.py` and `intrinsics.py` must agree on."""

LANES = 32
