"""A module's checkpoints, model folders and exports."""

import inspect
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from lightning_swem.artifact.hub import Destination
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import RunReport
from lightning_swem.artifact.saving import write_model
from lightning_swem.config.options import warm_start_options
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.options import ENCODER_OPTIONS, plain
from lightning_swem.modeling.model_config import Shape
from lightning_swem.modeling.modeling_swem import new_pretrained_model
from lightning_swem.modules.base import UNSAVED_ARGUMENTS, BaseModule
from lightning_swem.modules.data_module import corpus_of
from lightning_swem.modules.distributed import all_gather
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import pruning, publishing
from lightning_swem.training.builder import DROPOUTS
from lightning_swem.training.state import TrainingState
from lightning_swem.training.warm_start import WarmStartBuilder

_HISTORY_KEY = "lightning_swem_notes"  # these two are a checkpoint's
_RANDOM_STATES_KEY = "lightning_swem_random_states"
_NEEDLESS_FOR_ONNX = ("dynamo", "dynamic_axes", "dynamic_shapes", "export_params", "verbose")


class SavingModule(BaseModule):
    """Keeps the tokenizer, labels and history with the weights, wherever those go."""

    # Checkpoints and saved models.

    def get_extra_state(self) -> Tensor:
        """It travels in the state dict, so it also comes back from a spawned process or inside another module's."""
        return torch.frombuffer(bytearray(self._builder.to_json(), "ascii"), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self._builder.load_json(state.cpu().numpy().tobytes())
        model = self._builder.model
        if model is None:
            return
        if model is not self.model:
            self.model = model.to(self.device).train(self.training)
        # The hyperparameters that state a shape now state the loaded one.
        shape = vars(Shape.of(model.config)) | {"ngram_buckets": model.config.ngram_buckets or None}
        for name in shape.keys() - {"vocab_size", "char_ngrams", *DROPOUTS}:
            if self.hparams.get(name) is not None and shape[name] is not None:
                self.hparams[name] = shape[name]
        corpus = corpus_of(self._stock_trainer)
        if corpus:
            corpus.adopt(self.tokenizer, self.labels)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A subclass's own `save_hyperparameters` brings back the objects that would stop a weights-only load.
        arguments = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY, {})
        kept = {name: plain(value) for name, value in arguments.items() if name not in UNSAVED_ARGUMENTS}
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = kept
        self.training_state.history.record_progress(self.current_epoch + 1)
        checkpoint[_HISTORY_KEY] = self.training_state.history.state_dict()
        if "optimizer_states" in checkpoint:  # Lightning leaves the random states out, so dropout would not resume
            states = {"cpu": torch.get_rng_state()}
            if self.device.type == "cuda":
                states["cuda"] = torch.cuda.get_rng_state(self.device)
            checkpoint[_RANDOM_STATES_KEY] = all_gather(states, self._world_size)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get(_HISTORY_KEY):
            self.training_state.history.load_state_dict(checkpoint[_HISTORY_KEY])
        self._evaluators = {}  # the batch size finder's last trial may have run out of memory halfway
        self._random_states = checkpoint.get(_RANDOM_STATES_KEY, [])

    @classmethod
    def from_pretrained(
        cls, model: str | os.PathLike[str], *, revision: str | None = None, token: str | None = None, **options: object
    ) -> Self:
        """Return a module with a saved model's weights. `fit` adds a `TextDataModule`'s new words and labels.

        Args:
            model: A model folder, or its Hub id with any `revision` and `token`.
            **options: Arguments of the module that leave its shape as it is, such as the learning rates. `vectors`
                serve the new words.
        """
        saved = Artifact.open(model, revision, token)
        if bool(saved.config.pair_features) != cls.is_paired:
            raise InputError(f"{model} holds a model for {'single texts' if cls.is_paired else 'pairs'}.")
        if "features" in options:
            options["pair_features"] = options.pop("features")
        module = cls.from_options(warm_start_options(saved.config, options), given=options)
        warm_options = replace(module._builder.options, from_model=os.fspath(model))
        builder = WarmStartBuilder(warm_options, new_pretrained_model, vectors=options.get("vectors"))
        builder.load_artifact(saved)
        module.wrap(TrainingState(builder))
        return module

    @classmethod
    def from_options(cls, options: Mapping[str, Any], given: Mapping[str, object]) -> Self:
        """Make a module from those `options` that it takes. It must take all that are `given`."""
        names = inspect.signature(cls).parameters
        needed = ENCODER_OPTIONS[options["encoder"]][0]
        if needed not in names:
            raise InputError(f"The saved model is a {options['encoder']} model, and {cls.__name__} has no {needed}.")
        return cls(**{name: value for name, value in options.items() if name in names or name in given})

    # Exporting.

    def run_report(self) -> RunReport:
        """Return the report of its last `fit`, with each score that was measured on the weights that it has now."""
        return self.training_state.report(type(self).__name__)

    def to_artifact(self, *, timed: bool = True) -> Artifact:
        """Return the files of its model folder. If `timed`, the card tells how fast they scored some of the data."""
        self._ready_encoder()
        if self._has_own_forward:
            name = type(self).__name__
            warnings.warn(f"A model folder holds only `model`, so it will not apply {name}.forward.", stacklevel=3)
        corpus = corpus_of(self._stock_trainer) if timed and self.tokenizer else None
        return self.training_state.to_artifact(self.run_report(), corpus)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a Hugging Face model folder. Under DDP, call it on every rank: the first one writes."""
        if self._is_first_rank():
            write_model(Path(folder), self.to_artifact().files)

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, revision: str | None = None, token: str | None = None
    ) -> str | None:
        """Upload what `save_pretrained` writes, in one commit. Returns its URL, or None on any rank but the first.

        If that fails, the model is kept in a temporary folder, and the error has the command that pushes it.

        Args:
            private: A new repository is private, unless this is False. True refuses one that exists and is public.
            revision: The branch, which is created if need be.
            token: By default `HF_TOKEN`, or that of `hf auth login`.
        """
        destination = Destination(repo_id, private, revision, token)
        return publishing.push(self.to_artifact(), destination).url if self._is_first_rank() else None

    def _is_first_rank(self) -> bool:
        return (self.fabric or self).global_rank == 0  # the module's own is always 0 under Fabric

    def to_onnx(self, file_path: Any = None, input_sample: object = None, **options: Any) -> Any:
        """Write the graph of `lightning-swem export --onnx` to a path or a binary file. It needs no sample.

        torch's own exporter lacks most of our operators. It is used with `dynamo=False`, or for a subclass's `forward`.
        """
        if self._has_own_forward or options.get("dynamo") is False:
            return super().to_onnx(file_path, input_sample, **options)
        fixed = [name for name in options if name not in _NEEDLESS_FOR_ONNX]
        if fixed:
            raise InputError(f"The module writes its own ONNX graph, in which {listing(fixed)} cannot be chosen.")
        if file_path is None:
            raise InputError("The module writes its own ONNX graph, and needs a file_path for it.")
        from lightning_swem.onnx.model import to_onnx  # its library is an extra

        self._ready_encoder()
        model = pruning.without_masks(self.training_state.model)
        graph = to_onnx(publishing.model_files(model, Tokenizer.from_words([])))  # a graph holds no tokenizer
        write = file_path.write if hasattr(file_path, "write") else Path(file_path).write_bytes
        write(graph)
        return None

    def to_torchscript(self, file_path: Any = None, method: str | None = "script", *others: Any, **named: Any) -> Any:
        if method == "script":
            raise InputError('TorchScript cannot compile a transformers model; use method="trace", or torch.export.')
        return super().to_torchscript(file_path, method, *others, **named)
