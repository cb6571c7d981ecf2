"""How rows become batches."""

import numpy as np
import pytest

from lightning_swem import LSTMModule, TextDataModule
from lightning_swem.text.ragged import Ragged
from lightning_swem.training.batches import Batches
from tests.helpers import quiet_trainer


def test_an_lstm_gets_every_row_once_in_shuffled_batches_of_similar_length():
    class Watched(LSTMModule):
        def on_train_batch_start(self, batch, index):
            epochs[self.current_epoch].append(batch["offsets"].diff().tolist())

    epochs, texts = [[], []], ["a " * length for length in range(120)]
    data = TextDataModule(texts, [0, 1] * 60, batch_size=10, validation_fraction=0)
    quiet_trainer(max_epochs=2).fit(Watched(state_dim=2, embedding_dim=2), data)
    assert sorted(epochs[0]) == sorted(epochs[1]) == np.arange(120).reshape(12, 10).tolist()
    assert sorted(epochs[0]) != epochs[0] != epochs[1]


@pytest.mark.parametrize(("rows", "size", "ranks"), [(10, 4, 1), (13, 4, 2), (1, 8, 2), (7, 3, 3)])
def test_ranks_take_equal_steps_and_each_row_once(rows, size, ranks):
    ids = Ragged.from_lists([[row] * row for row in range(rows)])
    shares = [list(Batches(ids, np.arange(rows), size, 0, {}, rank, ranks)) for rank in range(ranks)]
    assert {len(share) for share in shares} == {-(-rows // size)}
    batches = [batch for share in shares for batch in share]
    assert sorted(row for batch in batches for row in batch["labels"].tolist()) == list(range(rows))
    for batch in batches:
        assert batch["input_ids"].tolist() == [row for row in batch["labels"].tolist() for _ in range(row)]
        assert batch["offsets"].diff().equal(batch["labels"])
