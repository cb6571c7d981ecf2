"""From a model in torch to an `Artifact`."""

import copy
import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
import torch
from safetensors.torch import save

from lightning_swem.artifact import folder
from lightning_swem.artifact.model import Artifact, add_fingerprint
from lightning_swem.artifact.remote_code import AUTO_MAP
from lightning_swem.artifact.report import Speed
from lightning_swem.artifact.saving import write_model
from lightning_swem.artifact.seen_rows import SeenRows
from lightning_swem.core.environment import processor
from lightning_swem.core.errors import InputError
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.splits import Split
from lightning_swem.inference.predictor import Predictor, for_rendered
from lightning_swem.modeling.networks import Classifier, Model
from lightning_swem.tasks import task_of
from lightning_swem.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from lightning_swem.artifact.hub import Commit, Destination

_TIMED_ROWS = 2048
_TIMED_SECONDS = 0.1


def model_files(model: Model, tokenizer: Tokenizer | None, seen: SeenRows | None = None) -> Artifact:
    """Return an artifact without a card: the weights in float32, the config, the tokenizer and the code."""
    weights = {
        name: tensor.to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype).contiguous()
        for name, tensor in model.state_dict().items()
    }
    for name, tensor in weights.items():
        if not np.isfinite(tensor.numpy()).all():
            raise InputError(f"The model was not saved, because {name} holds NaN or infinity; lower the learning rate.")
    config = copy.deepcopy(model.config)
    architecture = "SWEMForSequenceClassification" if isinstance(model, Classifier) else "SWEMModel"
    config.update({"architectures": [architecture], "auto_map": AUTO_MAP, "dtype": "float32"})
    if config.pair_features and not task_of(config.problem_type).has_classes:
        # Otherwise `CrossEncoder` would squeeze a number into 0 to 1.
        config.update({"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}})
    values = config.saved_values() | {"model_type": folder.MODEL_TYPE, "transformers_version": version("transformers")}
    files = folder.fixed_files() | ({} if tokenizer is None else tokenizer.to_files(pairs=bool(config.pair_features)))
    values = json.loads(json.dumps(values, sort_keys=True))
    return Artifact(files | add_fingerprint(values, save(weights), tokenizer, seen))


def push(artifact: Artifact, destination: "Destination") -> "Commit":
    """Upload from a temporary folder, which stays if the upload fails."""
    scratch = Path(tempfile.mkdtemp(prefix="lightning-swem-"))
    write_model(scratch / "model", artifact.files)
    commit = destination.upload(scratch / "model")
    shutil.rmtree(scratch)
    return commit


def timed_rows(corpus: Corpus) -> Split:
    """Return an even sample of the test rows, or else of the next best split."""
    split = next(corpus.splits[name] for name in ("test", "validation", *corpus.splits) if name in corpus.splits)
    return split.take(range(0, len(split), 1 + len(split) // _TIMED_ROWS))


def scoring_speed(artifact: Artifact, corpus: Corpus) -> Speed | None:
    """Time a `Predictor` from raw texts, in batches that double until the time or the rows run out."""
    sample = timed_rows(corpus)
    predictor = for_rendered(Predictor(artifact, threads=1))
    if not sample or (sample.pairs is not None) != predictor.takes_pairs:
        return None

    def score(start: int, stop: int) -> None:
        rows = sample.take(range(start, stop))
        if predictor.labels:
            predictor.logits(rows.texts, rows.pairs)
        else:
            predictor.encode(rows.texts)

    score(0, 1)  # loads the kernels
    started = perf_counter()
    done = 0
    while done < len(sample) and (not done or perf_counter() - started < _TIMED_SECONDS):
        stop = min(2 * done + 16, len(sample))
        score(done, stop)
        done = stop
    seconds = perf_counter() - started
    characters = sum(map(len, sample.take(range(done)).sides()))
    return Speed(done / seconds, characters / done, processor())
