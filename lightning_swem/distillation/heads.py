"""Linear heads over a sentence encoder's vectors. The numbers here were chosen on validation rows."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.losses import ChannelLoss, LossTargets, channel_loss
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import Targets

_DECAY, _MOST_STEPS = 0.1, 100
_ROUNDS, _SHARPNESS, _RIDGE = 5, 3, 10
_MOST_TRUST, _TEXTS_FOR_HALF = 15, 300  # the second for each class


@dataclass(frozen=True)
class Head:
    weight: np.ndarray  # (features, labels)
    bias: np.ndarray  # (labels,)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features @ self.weight + self.bias).astype(np.float32)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def fitted_head(task: Task, features: np.ndarray, targets: Targets, weights: np.ndarray) -> Head:
    """Logistic or ridge regression, by the task's own loss."""
    config, rows = SWEMConfig(), np.arange(len(features))
    config.update({"problem_type": task.problem_type})
    config.target_offsets, config.target_scale = task.starting_point(targets)
    inputs, rarity = torch.from_numpy(features), task.loss_weights(targets)
    goal = LossTargets(torch.from_numpy(targets[rows]), torch.from_numpy(weights).float())
    if rarity is not None:  # or a rare label would never reach one half
        goal = replace(goal, rarity_weights=torch.from_numpy(rarity).float())
    with torch.inference_mode(False), torch.enable_grad():
        weight = torch.zeros(features.shape[1], targets.width or 1, requires_grad=True)
        bias = torch.zeros(targets.width or 1, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [weight, bias], max_iter=_MOST_STEPS, line_search_fn="strong_wolfe", history_size=10
        )

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            total = len(rows) * channel_loss(config, [inputs @ weight + bias], [ChannelLoss()], goal)
            (total := total + _DECAY / 2 * weight.square().sum()).backward()
            return total

        optimizer.step(loss)
    scale, offsets = config.target_scale, np.array(config.target_offsets or 0, np.float32)
    return Head(scale * weight.detach().numpy(), scale * bias.detach().numpy() + offsets)


def self_trained(task: Task, head: Head, features: np.ndarray) -> Head:
    """With what the unlabelled texts show of where the classes lie.

    In each round, ridge regression is fitted to the head's own answers. A few labelled rows lean on their accidents,
    and thousands of answers average those out. The fewer texts there are for each class, the less that is trusted.
    """
    each = len(features) / len(head.bias)
    gram = features.T @ features + _RIDGE * np.eye(features.shape[1], dtype=np.float32)
    trust, better = _MOST_TRUST * each / (each + _TEXTS_FOR_HALF), head
    for _ in range(_ROUNDS):
        answers = task.probabilities(_SHARPNESS * better(features))
        directions = np.linalg.solve(gram, features.T @ (answers - answers.mean(0)))
        better = Head(head.weight + trust * unit(directions.T).T, head.bias)
    return better
