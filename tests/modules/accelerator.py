"""torch's `meta` device as a stand-in for a GPU, under the real Trainer. It has shapes, and no numbers.

So whatever needs its numbers on the host fails (`nonzero`, `unique`, a boolean index, `coalesce`), or else is noted as
a wait. The rest of what is noted is what torch's CUDA sources show to wait.
"""

from collections import defaultdict

import lightning
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
META = torch.device("meta")


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class _Strategy(SingleDeviceStrategy):
    def teardown(self):
        """There are no numbers to take back to the host."""


def on_meta():
    """The Trainer's options."""
    return {"accelerator": "auto", "strategy": _Strategy(META, _Accelerator())}


class Watch(TorchDispatchMode):
    """Notes, under the current `step`, each wait and the sizes of each tensor that is written on the device.

    Any number that is read from the device is the `answer`.
    """

    def __init__(self, answer=1):
        super().__init__()
        self.step = None
        self.waits = defaultdict(list)
        self.sizes = defaultdict(set)
        self._answer = answer
        self._sources = {}
        self._lists = _Lists(self)

    def __enter__(self):
        self._lists.__enter__()
        return super().__enter__()

    def __exit__(self, *details):
        super().__exit__(*details)
        self._lists.__exit__(*details)

    def wait(self, reason):
        self.waits[self.step].append(reason)

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        named = named or {}
        tensors = [leaf for leaf in tree_leaves((arguments, named)) if isinstance(leaf, torch.Tensor)]
        if operator is aten._to_copy.default and named.get("device", tensors[0].device) != tensors[0].device:
            return self._moved(tensors[0], named)
        if not any(tensor.is_meta for tensor in tensors) and named.get("device") != META:
            return operator(*arguments, **named)
        assert all(tensor.is_meta or not tensor.dim() for tensor in tensors), f"{operator} mixes devices"
        if operator is aten._local_scalar_dense.default:
            self.wait("item")
            return bool(self._answer) if tensors[0].dtype == torch.bool else self._answer
        if operator is aten.add_.Tensor and tensors[-1].is_sparse:
            return self._added(*tensors)
        if operator is aten.clone.default and tensors[0].is_sparse:  # which `meta` would empty
            return _joined(tensors[0])
        result = operator(*arguments, **named)
        if not operator.is_view and operator is not aten.index_copy_.default:  # these two cost less than their result
            dense = (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor) and not leaf.is_sparse)
            self.sizes[self.step].update(size for tensor in dense for size in tensor.shape)
        return result

    def _moved(self, tensor, named):
        if tensor.is_meta:
            self.wait("copy to the host")
            source = self._sources.get(tensor.untyped_storage())
            is_known = source is not None and source.shape == tensor.shape
            return source.clone() if is_known else torch.ones(tensor.shape, dtype=tensor.dtype)
        if not named.get("non_blocking"):
            self.wait("blocking copy")
        moved = aten._to_copy.default(tensor, **named)
        self._sources[moved.untyped_storage()] = tensor.detach()
        return moved

    def _added(self, total, gradient):
        """As in SparseCUDATensorMath.cu: two sparse tensors are joined, and merged if that outgrows the dense one."""
        if total.is_sparse:
            total.data = _joined(total, gradient)
            if len(total._values()) > total.numel():
                self.wait("coalesce")
        return total


def _joined(*parts):
    rows = torch.cat([part._indices() for part in parts], 1)
    values = torch.cat([part._values() for part in parts])
    return torch.sparse_coo_tensor(rows, values, parts[0].shape, check_invariants=False)


class _Lists(TorchFunctionMode):
    """A tensor that is made on a device from Python's numbers is a blocking copy, which `meta` leaves out."""

    def __init__(self, watch):
        super().__init__()
        self._watch = watch

    def __torch_function__(self, function, types, arguments=(), named=None):
        result = function(*arguments, **named or {})
        if function in (torch.tensor, torch.Tensor.new_tensor) and result.is_meta:
            self._watch.wait("tensor from a list")
        return result


class Steps(lightning.Callback):
    """Has a step last from the end of the one before, so that it takes in the transfer and all that Lightning does."""

    def __init__(self, watch):
        self._watch = watch

    def on_train_epoch_start(self, trainer, module):
        self._watch.step = 0

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self._watch.step = None if trainer.is_last_batch else index + 1
