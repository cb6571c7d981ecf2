"""How the label column is read for each task."""

import numpy as np
import pytest

from lightning_swem import InputError, TextDataModule


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["a|b", "", "b"], {"label_separator": "|"}, [("a", "b"), (), ("b",)]),
        (["a, b", "b", "a,a"], {"task": "multi-label"}, [("a", "b"), ("b",), ("a",)]),
        (["['a', 'b c']", "[]", "['a' 'd']"], {}, [("a", "b c"), (), ("a", "d")]),
        ([np.array([1, 2]), {3}, ()], {}, [(1, 2), (3,), ()]),
        ([["a"], ["b"], "a"], {"task": "classification"}, ["a", "b", "a"]),
        (["1,5", "-2", " 3e2"], {"task": "regression"}, [1.5, -2, 300]),
        ([0.5, 1.5, 0.5], {}, [0.5, 1.5, 0.5]),
    ],
)
def test_how_labels_are_written(labels, options, expected):
    assert TextDataModule(["x", "y", "z"], labels, **options).corpus.splits["whole"].labels == expected


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["1", "n/a"], {"task": "regression"}, "Index 1 of the data has 'n/a' where a number"),
        (["1", "1,234"], {"task": "regression"}, "where a number"),
        ([1, float("inf")], {"task": "regression"}, "where a number"),
        ([2, 2], {"task": "regression"}, "nothing to learn"),
        ([["a", "b"], ["a"]], {"task": "classification"}, "where one label"),
        ([[], []], {}, "needs two classes"),
        (["a", "b"], {"weight": "label"}, "both the"),
        (["a", "b"], {"task": "regression", "label_separator": ","}, "but the task is regression"),
    ],
)
def test_labels_that_do_not_fit_the_task(labels, options, message):
    with pytest.raises(InputError, match=message):
        _ = TextDataModule(["x", "y"], labels, **options).classes


def test_joined_labels_in_a_csv_file_are_pointed_out(caplog):
    assert TextDataModule(["x", "y", "z"], ["a", "b", "a;b"]).classes == ["a", "a;b", "b"]
    assert "--label-separator ';'" in caplog.text
