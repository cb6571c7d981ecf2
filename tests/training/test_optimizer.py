import pytest
import torch

from lightning_swem import InputError
from lightning_swem.training import fused
from lightning_swem.training.optimizer import RowOptimizer, clip_gradients


@pytest.fixture(autouse=True, params=["by kernels", "in torch"])
def backend(request, monkeypatch):
    if request.param == "in torch":
        monkeypatch.setattr(fused, "suits_kernels", lambda table: False)


def row_gradients(steps=6):
    """Sparse gradients of a (10, 4) table. Rows repeat and are out of order, as after accumulation; 9 is never hit."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(steps):
        rows = torch.randint(9, (1, 5), generator=generator)
        values = torch.randn(5, 4, generator=generator)
        yield torch.sparse_coo_tensor(rows, values, (10, 4), check_invariants=True)


def trained(make_optimizer, sparse):
    table = torch.nn.Parameter(torch.ones(10, 4))
    optimizer = make_optimizer(table)
    for gradient in row_gradients():
        table.grad = gradient if sparse else gradient.to_dense()
        optimizer.step()
    return table.detach()


def ours(rule, **settings):
    return lambda table: RowOptimizer([{"params": [table], "rule": rule, "lr": 0.1, **settings}])


def test_adam_is_torchs():
    expected = trained(lambda table: torch.optim.Adam([table], lr=0.1), sparse=False)
    torch.testing.assert_close(trained(ours("adam"), sparse=False), expected)


@pytest.mark.parametrize("sparse", [True, False])
def test_row_adam_is_torchs_sparse_adam(sparse):
    expected = trained(lambda table: torch.optim.SparseAdam([table], lr=0.1), sparse=True)
    torch.testing.assert_close(trained(ours("row_adam"), sparse), expected)


@pytest.mark.parametrize("sparse", [True, False])
def test_row_adagrad_is_the_formula(sparse):
    expected = torch.ones(10, 4)
    squares = torch.zeros(10, 1)
    for gradient in map(torch.Tensor.to_dense, row_gradients()):
        squares += (gradient**2).mean(1, keepdim=True)
        expected -= 0.1 * gradient / (squares.sqrt() + 1e-8)
    torch.testing.assert_close(trained(ours("row_adagrad"), sparse), expected)


@pytest.mark.parametrize(("algorithm", "limit"), [("norm", 0.5), ("norm", 100), ("value", 0.5)])
def test_clipping_is_torchs(algorithm, limit):
    mixed, dense = ([torch.nn.Parameter(torch.ones(10, 4)) for _ in range(2)] for _ in range(2))
    first, second = row_gradients(2)
    dense[0].grad = first.to_dense()
    dense[1].grad = second.to_dense()
    mixed[0].grad = first
    mixed[1].grad = second.to_dense()
    clip_gradients(mixed, limit, by_value=algorithm == "value")
    getattr(torch.nn.utils, f"clip_grad_{algorithm}_")(dense, limit)
    torch.testing.assert_close([one.grad.to_dense() for one in mixed], [one.grad for one in dense])


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("sparse", [False, True])
def test_step_sizes_scale_adagrads_steps(width, sparse):
    torch.manual_seed(0)
    table = torch.nn.Parameter(torch.zeros(300, width))
    sizes = torch.rand(300, width)
    gradient = torch.randn(300, width)
    table.grad = gradient.to_sparse(1) if sparse else gradient
    RowOptimizer([{"params": [table], "rule": "row_adagrad", "lr": 0.5}], {table: sizes}).step()
    torch.testing.assert_close(table.data, -0.5 * sizes * gradient / gradient.square().mean(1, keepdim=True).sqrt())


def test_the_settings_that_a_monitor_logs_are_followed():
    settings = {"betas": (0.5, 0.7), "weight_decay": 0.3}
    expected = trained(lambda table: torch.optim.Adam([table], lr=0.1, **settings), sparse=False)
    torch.testing.assert_close(trained(ours("adam", **settings), sparse=False), expected)
    expected = trained(lambda table: torch.optim.SparseAdam([table], lr=0.1, betas=(0.5, 0.7)), sparse=True)
    torch.testing.assert_close(trained(ours("adam", betas=(0.5, 0.7)), sparse=True), expected)
    with pytest.raises(InputError, match="without weight decay"):
        trained(ours("row_adagrad", weight_decay=0.3), sparse=True)


def test_a_state_without_those_settings_gets_them():
    optimizer = ours("row_adagrad")(torch.nn.Parameter(torch.ones(10, 4)))
    optimizer.load_state_dict({"state": {}, "param_groups": [{"params": [0], "rule": "row_adagrad", "lr": 0.2}]})
    assert optimizer.param_groups[0].items() >= {"lr": 0.2, "betas": (0, 0), "weight_decay": 0}.items()
