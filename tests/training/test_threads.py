"""Threads change no result, and lose no error."""

from functools import partial

import numpy as np
import pytest
import torch
from lightning import Callback

from lightning_swem import SWEMModule, TextDataModule
from lightning_swem.training import threads
from tests.helpers import (
    REVIEWS,
    assert_same_weights,
    contents,
    fitted,
    quiet_trainer,
)


def test_torch_lends_its_threads_and_gets_them_back(monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    for name in ("_MIN_BACKGROUND_ROWS", "_MIN_WORK_PER_PLAIN_THREAD"):
        monkeypatch.setattr(threads, name, 100)
    monkeypatch.setattr("lightning_swem.training.optimizer._ROWS_PER_JOB", 100)
    modules = []
    for count in (1, 3):
        torch.set_num_threads(count)
        modules.append(fitted())
        assert torch.get_num_threads() == count
    assert_same_weights(*modules, atol=0, rtol=0)

    class Failing(Callback):
        def on_train_batch_end(self, *arguments):
            raise ZeroDivisionError(torch.get_num_threads(), threads.thread_count())

    with pytest.raises(ZeroDivisionError, match="1, 3"):
        quiet_trainer(callbacks=[Failing()]).fit(SWEMModule(), TextDataModule(REVIEWS))
    assert torch.get_num_threads() == 3


def test_an_error_on_another_thread_is_raised(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)

    def loop(first, last):
        if first > 0:  # so the work was split
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        threads.run_in_parallel(loop, np.arange(101), 10**6)


def test_the_same_seed_and_threads_give_the_same_weights(command, tmp_path):
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        for name in ("one", "other"):  # wide, so that the kernels are split over the threads
            flags = ["--seed=7", "--embedding-dim=600", "--batch-size=200", "--epochs=3", "--embedding-dropout=0.1"]
            command("train", REVIEWS, "--output", tmp_path / name, *flags)
    finally:
        torch.set_num_threads(before)
    assert contents(tmp_path / "one")["model.safetensors"] == contents(tmp_path / "other")["model.safetensors"]
