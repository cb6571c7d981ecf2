"""Train on the example reviews, export, reload and predict. The reviews are model-written: this measures nothing."""

import logging
import tempfile
import warnings
from pathlib import Path

import lightning as L
from transformers import pipeline
from transformers.utils.logging import disable_progress_bar

from lightning_swem import Predictor, SWEMModule, TextDataModule

NEW_REVIEWS = [
    "Friendly staff and delicious food, we will be back.",
    "Rude waiter, cold soup, never again.",
    "The repair was quick and the price was fair.",
    "Not worth the money, it broke after two days.",
]


def main() -> None:
    logging.disable(logging.INFO)  # Lightning's notes and tips would bury the output
    warnings.filterwarnings("ignore", module=r"lightning\.")
    disable_progress_bar()
    L.seed_everything(0)

    print("Training on 400 model-written reviews. The first run also compiles the kernels.")
    data = TextDataModule(Path(__file__).with_name("reviews.csv"))
    model = SWEMModule(pooling="concat")
    L.Trainer(max_epochs=5, logger=False, enable_checkpointing=False, enable_model_summary=False).fit(model, data)

    # Windows cannot delete a file that is still mapped.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        model.save_pretrained(folder)
        predictor = Predictor.from_pretrained(folder)
        labels = predictor.predict(NEW_REVIEWS)
        scores = predictor.predict_proba(NEW_REVIEWS).max(axis=1)
        results = pipeline("text-classification", folder)(NEW_REVIEWS)

    print(f"\nExported, and reloaded in two ways:\n\n{'Predictor':17}{'pipeline':17}Review")
    for review, label, score, result in zip(NEW_REVIEWS, labels, scores, results, strict=True):
        print(f"{label} {score:.3f}   {result['label']} {result['score']:.3f}   {review}")


if __name__ == "__main__":
    main()
