"""Every way from texts to a saved model's numbers. A backend gives some of "logits", "scores" and "vectors"."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from lightning_swem import PairMatchingModule, Predictor
from lightning_swem.cli.main import main
from tests.helpers import quiet_trainer, read_json
from tests.kinds import MODULES, SAMPLE, data


@dataclass
class Saved:
    """A model folder, and the module that saved it. Without one, the folder is opened as a module."""

    folder: Path
    module: torch.nn.Module | None = None

    def __post_init__(self):
        self.config = read_json(self.folder / "config.json")
        self.is_paired = bool(self.config.get("pair_features"))
        self.pairs = SAMPLE[::-1] if self.is_paired else None
        self.module = self.module or self.opened()
        tokenizer = AutoTokenizer.from_pretrained(self.folder)
        self.texts, self.rows = (
            tokenizer(SAMPLE, pairs, padding=True, return_tensors="pt") for pairs in (None, self.pairs)
        )
        self.expected = by_torch(self, self.module.model.eval(), self.module.model.base_model)

    def opened(self):
        kind = PairMatchingModule if self.is_paired else MODULES[self.config["encoder"]]
        return kind.from_pretrained(self.folder)


@torch.no_grad()
def by_torch(saved, classifier, encoder):
    """The definition, which the backends are held to."""
    logits = classifier(**saved.rows).logits
    problem = saved.config.get("problem_type")
    scores = {"multi_label_classification": logits.sigmoid(), "regression": logits}.get(problem, logits.softmax(1))
    return {"logits": logits, "scores": scores, "vectors": encoder(**saved.texts).pooler_output}


def by_trainer(saved, module, trainer=None):
    return {"scores": torch.cat((trainer or quiet_trainer()).predict(module, data(saved.is_paired, SAMPLE, None)))}


@torch.no_grad()
def tuned_kernels(saved):
    module = saved.module.eval()
    vectors = module.encode(saved.texts.input_ids, saved.texts.attention_mask)
    assert vectors.shape[1] == module.feature_dim
    return by_trainer(saved, module) | {"logits": module(**saved.rows), "vectors": vectors}


def checkpoint(saved):
    trainer = quiet_trainer()
    by_trainer(saved, saved.module, trainer)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "last.ckpt")
        trainer.save_checkpoint(path)
        return by_trainer(saved, type(saved.module).load_from_checkpoint(path, weights_only=True))


def module_from_the_folder(saved):
    return by_trainer(saved, saved.opened())


def predictor(saved):
    loaded = Predictor.from_pretrained(saved.folder)
    found = {"logits": loaded.logits(SAMPLE, saved.pairs), "vectors": loaded.encode(SAMPLE)}
    assert loaded.labels == saved.module.labels
    assert loaded.logits([], [] if saved.is_paired else None).shape == (0, len(loaded.labels))
    if loaded.task == "classification":
        best = [loaded.labels[index] for index in found["logits"].argmax(1)]
        rows = zip(SAMPLE, saved.pairs or SAMPLE, strict=True)
        assert [loaded.predict([text], [pair] if saved.is_paired else None)[0] for text, pair in rows] == best
        assert loaded.predict(SAMPLE, saved.pairs) == best
    return found if loaded.task == "regression" else found | {"scores": loaded.predict_proba(SAMPLE, saved.pairs)}


def auto_classes(saved):
    classifier, loading = AutoModelForSequenceClassification.from_pretrained(saved.folder, output_loading_info=True)
    assert not any(loading.values())
    return by_torch(saved, classifier, AutoModel.from_pretrained(saved.folder))


def transformers_pipeline(saved):
    classify = pipeline("text-classification", str(saved.folder), top_k=None, device="cpu")
    pairs = zip(SAMPLE, saved.pairs or SAMPLE, strict=True)
    rows = [{"text": text, "text_pair": pair} if saved.is_paired else text for text, pair in pairs]
    alone, batched = (
        [
            [{item["label"]: item["score"] for item in row}[str(label)] for label in saved.module.labels]
            for row in results
        ]
        for results in (classify(rows), classify(rows, batch_size=4))
    )
    np.testing.assert_allclose(alone, batched, atol=1e-4, rtol=1e-5)
    return {"scores": batched}


def onnx_session(folder):
    with tempfile.TemporaryDirectory() as scratch:
        main(["export", str(folder), "--onnx", "--output", scratch])
        path = Path(scratch, "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, options)


def onnx_graph(saved):
    session = onnx_session(saved.folder)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == saved.module.labels
    outputs = session.run(None, {value.name: saved.rows[value.name].numpy() for value in session.get_inputs()})
    ours = {"logits": "logits", "probabilities": "scores", "pooler_output": "vectors"}
    return {ours[value.name]: values for value, values in zip(session.get_outputs(), outputs, strict=True)}


BACKENDS = [
    tuned_kernels,
    checkpoint,
    module_from_the_folder,
    predictor,
    auto_classes,
    transformers_pipeline,
    onnx_graph,
]


def assert_backends_agree(saved, backends=BACKENDS):
    for backend in backends:
        found = backend(saved)
        assert found.keys() & {"logits", "scores"}
        for name, values in found.items():
            # The longest text sums thousands of n-grams in float32, so its rounding grows with its logits.
            is_sum = name == "logits" and saved.config.get("problem_type") != "regression"
            rtol = 1e-4 if is_sum else 1e-5
            np.testing.assert_allclose(values, saved.expected[name], rtol, 1e-4, err_msg=f"{backend.__name__}: {name}")


def odd_batches(vocab_size):
    """Of several shapes, with padding on the left, on the right and within, and with empty texts and sides."""
    generator = np.random.default_rng(0)
    for shape in [(0, 4), (1, 0), (2, 1), (3, 2), (40, 9), (2, 300)]:
        mask = generator.random(shape) < generator.choice([0, 0.3, 0.7, 1], (shape[0], 1), p=[0.1, 0.3, 0.3, 0.3])
        sides = generator.random(shape) < generator.random((shape[0], 1))
        ids = np.where(mask, generator.integers(vocab_size, size=shape), generator.integers(2, size=shape))
        yield {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": sides.astype(np.int64)}


def assert_onnx_takes_odd_batches(folder):
    """Returns the names of the graph's outputs."""
    session = onnx_session(folder)
    names = [output.name for output in session.get_outputs()]
    encoder = AutoModel.from_pretrained(folder)
    classifier = AutoModelForSequenceClassification.from_pretrained(folder) if "logits" in names else None
    for batch in odd_batches(encoder.config.vocab_size):
        batch = {value.name: batch[value.name] for value in session.get_inputs()}
        tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
        with torch.no_grad():
            expected = {"pooler_output": encoder(**tensors).pooler_output}
            if classifier:
                logits = classifier(**tensors).logits
                expected |= {"logits": logits, "probabilities": logits.softmax(1)}
        for name, values in zip(names, session.run(None, batch), strict=True):
            np.testing.assert_allclose(values, expected[name], atol=1e-4, rtol=1e-4, err_msg=name)
    return names
