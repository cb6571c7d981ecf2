"""Tables that are stored pruned and product-quantised. They are unpacked when first used, and do not train."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CENTRES = 256  # so that a code is one byte


class PackedTable(nn.Module):
    """Stands in for a table (rows, width) of which only some rows are kept; the others are zero.

    A kept row is cut into `groups` equal parts, the last filled up with zeros. Each part is one of its group's centres.
    """

    kept: Tensor  # (rows / 8,) uint8: a bit for each row, the lowest first
    codes: Tensor  # (kept rows, groups) uint8

    def __init__(self, rows: int, width: int, kept_rows: int, groups: int) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = rows, width
        self.register_buffer("kept", torch.zeros(-(-rows // 8), dtype=torch.uint8))
        self.register_buffer("codes", torch.zeros(kept_rows, groups, dtype=torch.uint8))
        # Not a buffer, because transformers asks a model's first parameter for its device, and there may be no other.
        self.centres = nn.Parameter(torch.zeros(groups, CENTRES, -(-width // groups)), requires_grad=False)
        self._unpacked: tuple[tuple, Tensor] | None = None  # with the place of the centres that it was made from

    @property
    def weight(self) -> Tensor:
        place = (self.centres.device, self.centres.dtype, self.centres.data_ptr())  # which `to` changes
        if self._unpacked is None or self._unpacked[0] != place:
            with torch.inference_mode(False), torch.no_grad():  # or it could not be used in training afterwards
                self._unpacked = place, self._unpack()
        return self._unpacked[1]

    def _unpack(self) -> Tensor:
        device = self.centres.device
        is_kept = (self.kept[:, None] >> torch.arange(8, device=device) & 1).flatten()[: self.num_embeddings].bool()
        parts = self.centres[torch.arange(len(self.centres), device=device), self.codes.long()]
        table = parts.new_zeros(self.num_embeddings, self.embedding_dim)
        table[is_kept] = parts.flatten(1)[:, : self.embedding_dim]
        return table

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.weight)
