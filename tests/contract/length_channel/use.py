"""Runs beside the package that has the toy channel. Only a text's length tells its label."""

import json
from pathlib import Path

import onnxruntime
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import lightning_swem.fasttext
from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from tests.helpers import quiet_trainer

assert Path(lightning_swem.__file__).parents[1] == Path.cwd()
TEXTS = ["a " * length for length in range(1, 9)]
LABELS = ["odd", "even"] * 3 + ["odd"] * 2

torch.manual_seed(0)
module = SWEMModule("max", ngram_order=0, learning_rate=0.1)
trainer = quiet_trainer(max_epochs=30)
trainer.fit(module, TextDataModule(TEXTS, LABELS, validation_fraction=0))
trainer.save_checkpoint("last.ckpt")
module.save_pretrained("model")
module.to_onnx("model.onnx")

predictor = Predictor.from_pretrained("model")
inputs = AutoTokenizer.from_pretrained("model")(TEXTS, padding=True)
tensors = {name: torch.tensor(ids) for name, ids in inputs.items()}
continued = SWEMModule.from_pretrained("model")
quiet_trainer(max_steps=0).fit(continued, TextDataModule(["a", "b"] * 2, ["odd", "new"] * 2))
logits = {
    "module": module.eval()(**tensors),
    "checkpoint": SWEMModule.load_from_checkpoint("last.ckpt").eval()(**tensors),
    "continued": continued.eval()(**tensors)[:, :2],
    "transformers": AutoModelForSequenceClassification.from_pretrained("model")(**tensors).logits,
    "predictor": predictor.logits(TEXTS),
    "onnx": onnxruntime.InferenceSession("model.onnx").run(["logits"], dict(inputs))[0],
}
result = {
    "logits": {name: values.tolist() for name, values in logits.items()},
    "is_right": predictor.predict(TEXTS) == LABELS,
}
try:
    lightning_swem.fasttext.load_model("model").quantize()
except InputError as error:
    result["compressing"] = str(error)
Path("result.json").write_text(json.dumps(result | {"inputs": dict(inputs)}))
