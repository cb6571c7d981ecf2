"""Training under stand-ins that refuse what a GPU refuses. The numbers are computed on the CPU."""

import lightning
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lightning_swem import SWEMModule, TextDataModule
from lightning_swem.modeling.pooling import bag
from lightning_swem.training import fused
from tests.helpers import LABELS, TEXTS, assert_same_weights, quiet_trainer, toy_vectors
from tests.kinds import data, make


class LikeCUDA(TorchDispatchMode):
    """`embedding_bag_backward_cuda_max`, in torch's EmbeddingBag.cu, has no bfloat16 and is not deterministic."""

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        is_max = operator is torch.ops.aten._embedding_bag_backward.default and arguments[8] == 2
        if is_max and (arguments[0].dtype == torch.bfloat16 or torch.are_deterministic_algorithms_enabled()):
            raise RuntimeError("embedding_bag_backward_cuda_max")
        return operator(*arguments, **named or {})


@pytest.fixture
def without_kernels(monkeypatch):
    monkeypatch.setattr(fused, "suits_kernels", lambda table: False)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", "")  # a deterministic Trainer sets this, and the switch below
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("ids", [[3, 1, 2, 0, 0, 3], []])
def test_a_maximum_in_bfloat16_has_the_gradient_of_torchs_own(ids):
    table = torch.tensor([[-1, 2], [4, -3], [4, -5], [-6, 2]], dtype=torch.bfloat16, requires_grad=True)  # with ties
    ids = torch.tensor(ids, dtype=torch.long)
    weights = torch.arange(10).view(5, 2)
    offsets = torch.tensor([0, 0, 3, 4, 6, 6]).clamp(max=len(ids))

    def results(pool):
        pooled = pool()
        return pooled, torch.autograd.grad((pooled * weights).sum(), table)

    def torchs():
        return functional.embedding_bag(ids, table, offsets, mode="max", include_last_offset=True)

    expected = results(torchs)
    with LikeCUDA():
        torch.testing.assert_close(results(lambda: bag(table, ids, offsets, "max")), expected, atol=0, rtol=0)
        with pytest.raises(RuntimeError, match="cuda_max"):
            results(torchs)


@pytest.mark.usefixtures("without_kernels")
@pytest.mark.parametrize("options", [{"deterministic": True}, {"precision": "bf16-true"}, {"precision": "bf16-mixed"}])
@pytest.mark.parametrize(("kind", "own"), [("swem", {}), ("swem", {"pooling": "hier"}), ("cnn frozen", {})], ids=str)
def test_maxima_train_where_cuda_has_no_backward_pass_for_them(kind, own, options):
    own = own | {"head_dropout": 0, "vectors": toy_vectors()}
    usual = make(kind, **own)
    quiet_trainer().fit(usual, data(False))
    with LikeCUDA():
        module = make(kind, **own)
        quiet_trainer(**options).fit(module, data(False))
    assert_same_weights(module.float(), usual, atol=0.1 if "precision" in options else 1e-5, rtol=0.02)


class LikeMPS(torch.Tensor):
    """A tensor on a device that has no float64.

    As in torch's Copy.mm, a copy from the device is cast there, and a copy to it is cast beforehand.
    """

    is_cpu = False

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), named=None):
        name = getattr(function, "__name__", "")
        named = named or {}
        if name in ("numpy", "__array__"):
            raise TypeError("Use Tensor.cpu() first.")
        result = super().__torch_function__(function, types, arguments, named)
        tensors = tree_leaves((result, () if name in ("copy_", "to") else arguments))
        with torch._C.DisableTorchFunctionSubclass():
            if any(isinstance(tensor, torch.Tensor) and tensor.dtype == torch.float64 for tensor in tensors):
                raise TypeError("The MPS framework doesn't support float64.")
            leaves = name == "cpu" or (name == "to" and any(argument == "cpu" for argument in arguments[1:2]))
            return result.as_subclass(torch.Tensor) if leaves else result


def to_mps(tensors):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.as_subclass(LikeMPS).clone(), tensors)


class OnMPS(lightning.Callback):
    def setup(self, trainer, module, stage):
        module.transfer_batch_to_device = lambda batch, *others: to_mps(batch)
        for part in module.model.modules():
            for name, weight in part.named_parameters(recurse=False):
                setattr(part, name, torch.nn.Parameter(to_mps(weight.detach()), weight.requires_grad))
            for name, buffer in part.named_buffers(recurse=False):
                setattr(part, name, to_mps(buffer))


def test_the_stand_in_for_mps_refuses_float64():
    with pytest.raises(TypeError, match="float64"):
        to_mps(torch.ones(2)).to("cpu", torch.float64)
    with pytest.raises(TypeError, match="float64"):
        to_mps(torch.ones(2, dtype=torch.float64))


LENGTHS = [len(text) / 100 for text in TEXTS[:100]]


@pytest.mark.parametrize(
    ("kind", "options", "columns"),
    [
        ("swem", {"class_weights": "balanced"}, {"weight": LENGTHS}),
        ("swem", {"task": "regression"}, {"label": LENGTHS, "text_pair": TEXTS[100:200]}),
        ("cnn", {}, {"label": [[label, "any"] for label in LABELS[:100]]}),
        ("lstm mean", {}, {}),
        ("vlae", {}, {}),
        ("vlae", {}, {"label": None}),
        ("saved", {}, {"label": ["negative", "new"] * 50}),  # so that "positive" is rehearsed
    ],
    ids=["weighted", "numbers for pairs", "multi-label", "lstm", "vlae", "embedder", "continued"],
)
@pytest.mark.filterwarnings("ignore:You have overridden")
def test_no_float64_reaches_the_device(kind, options, columns, model_folder, tmp_path):
    columns = {
        name: values for name, values in ({"text": TEXTS[:100], "label": LABELS[:100]} | columns).items() if values
    }
    weight = "weight" if "weight" in columns else None
    modules = []
    for device in ([], [OnMPS()]):
        torch.manual_seed(0)
        module = (
            SWEMModule.from_pretrained(model_folder)
            if kind == "saved"
            else make(kind, "text_pair" in columns, **options)
        )
        quiet_trainer(callbacks=device).fit(module, TextDataModule(columns, batch_size=30, weight=weight))
        module.save_pretrained(tmp_path / str(len(device)))
        modules.append(load_file(tmp_path / str(len(device)) / "model.safetensors"))
    assert all(isinstance(weight, LikeMPS) for weight in module.parameters())
    torch.testing.assert_close(*modules, atol=2e-4, rtol=1e-3)
