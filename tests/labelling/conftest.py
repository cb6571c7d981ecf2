import pytest

from lightning_swem import PairMatchingModule, TextDataModule
from tests.helpers import fitted, quiet_trainer
from tests.labelling.toys import toy_columns


@pytest.fixture(scope="session")
def toy_models(tmp_path_factory):
    """A folder for each kind of `toy_columns`. Copy one before changing it."""
    root = tmp_path_factory.mktemp("toys")
    for kind in ("one", "several", "number"):
        fitted(TextDataModule(toy_columns(kind), batch_size=16), epochs=4).save_pretrained(root / kind)
    quiet_trainer(max_epochs=4).fit(module := PairMatchingModule(), TextDataModule(toy_columns("pair"), batch_size=16))
    module.save_pretrained(root / "pair")
    return root
