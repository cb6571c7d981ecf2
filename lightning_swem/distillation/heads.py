"""The linear heads of teachers: fitted to labelled rows, and then self-trained on unlabelled texts.

The constants were chosen on validation rows.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from lightning_swem.modeling.losses import ChannelLoss, LossTargets, channel_loss
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import Targets

_WEIGHT_DECAY = 0.1
_MAX_STEPS = 100

# Self-training by ridge regression, over an encoder's vectors.
_RIDGE_ROUNDS = 5
_RIDGE_PENALTY = 10
_RIDGE_SHARPNESS = 3  # multiplies the logits that become soft labels
_RIDGE_MAX_WEIGHT = 15
_RIDGE_HALF_WEIGHT_TEXTS = 300  # per class

# Self-training by naive Bayes, over TF-IDF.
_BAYES_ROUNDS = 6
_BAYES_START_PENALTY = 0.5  # of the ridge regression that it starts from
_BAYES_SMOOTHING = 0.01
_BAYES_WEIGHT = 2.0  # beside that ridge regression
_BAYES_UNLABELLED_WEIGHT = 0.1  # of a text, beside a labelled row


class Head(NamedTuple):
    weight: np.ndarray  # (features, labels)
    bias: np.ndarray  # (labels,)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features @ self.weight + self.bias).astype(np.float32)


def l2_normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


@torch.inference_mode(False)
@torch.enable_grad()
def fit_head(task: Task, features: np.ndarray, targets: Targets, row_weights: np.ndarray) -> Head:
    """Fit logistic or ridge regression to `features` (rows, features), by the task's own loss."""
    offsets, scale = task.starting_point(targets)
    config = ModelConfig(problem_type=task.problem_type, target_offsets=offsets, target_scale=scale)
    rarity = task.loss_weights(targets)  # without these weights, a rare label would never reach one half
    loss_targets = LossTargets(
        torch.tensor(targets[np.arange(len(features))]),
        torch.tensor(row_weights).float(),
        rarity_weights=None if rarity is None else torch.tensor(rarity).float(),
    )
    inputs = torch.from_numpy(features)
    bias = torch.zeros(targets.width or 1, requires_grad=True)
    weight = torch.zeros(features.shape[1], len(bias), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=_MAX_STEPS, line_search_fn="strong_wolfe", history_size=10)

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = len(inputs) * channel_loss(config, [inputs @ weight + bias], [ChannelLoss()], loss_targets)
        loss = loss + _WEIGHT_DECAY / 2 * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    return Head(scale * weight.detach().numpy(), scale * bias.detach().numpy() + np.array(offsets or 0, np.float32))


def self_train_ridge(task: Task, start: Head, features: np.ndarray) -> Head:
    """Improve a head with the `features` of unlabelled texts.

    Each round fits ridge regression to the head's own soft labels, and adds it to the starting head. Thousands of soft
    labels average out the noise of a few labelled rows. The fewer texts there are per class, the less weight they get.
    """
    texts_per_class = len(features) / len(start.bias)
    weight = _RIDGE_MAX_WEIGHT * texts_per_class / (texts_per_class + _RIDGE_HALF_WEIGHT_TEXTS)
    gram = features.T @ features + _RIDGE_PENALTY * np.eye(features.shape[1], dtype=np.float32)
    head = start
    for _ in range(_RIDGE_ROUNDS):
        soft_labels = task.probabilities(_RIDGE_SHARPNESS * head(features))
        directions = np.linalg.solve(gram, features.T @ (soft_labels - soft_labels.mean(0)))
        head = Head(start.weight + weight * l2_normalise(directions.T).T, start.bias)
    return head


def self_train_naive_bayes(task: Task, labelled: csr_array, one_hot: np.ndarray, unlabelled: csr_array) -> Head:
    """Fit naive Bayes by expectation-maximisation (Nigam et al. 2000), starting from ridge regression.

    `labelled` and `unlabelled` are TF-IDF features (rows, words), and `one_hot` is (labelled rows, classes).
    """
    from sklearn.linear_model import Ridge

    priors = one_hot.mean(0)
    ridge = Ridge(_BAYES_START_PENALTY, fit_intercept=False).fit(labelled, one_hot - priors)
    weight, bias = _standardise(ridge.coef_.T, unlabelled)
    bias = bias + _BAYES_WEIGHT * np.log(priors + _BAYES_SMOOTHING / len(priors))
    labelled_counts = labelled.T @ one_hot  # (words, classes)
    head = Head(weight, bias)
    for _ in range(_BAYES_ROUNDS):
        soft_labels = task.probabilities(head(unlabelled))
        counts = labelled_counts + _BAYES_UNLABELLED_WEIGHT * (unlabelled.T @ soft_labels)
        counts = counts + _BAYES_SMOOTHING * (1 + counts.sum(1, keepdims=True))
        bayes = _standardise(np.log(counts / counts.sum(0)), unlabelled)
        head = Head(weight + _BAYES_WEIGHT * bayes.weight, bias + _BAYES_WEIGHT * bayes.bias)
    return head


def _standardise(weight: np.ndarray, features: csr_array) -> Head:
    """Make a head whose logits over the `features` have a mean of 0 in each class, and a standard deviation of 1.

    Raw logits would be so confident that one class could take all texts within a few rounds.
    """
    weight = weight - weight.mean(1, keepdims=True)
    logits = features @ weight
    means = logits.mean(0)
    scale = 1 / max(float((logits - means).std()), 1e-6)
    return Head((scale * weight).astype(np.float32), (-scale * means).astype(np.float32))
