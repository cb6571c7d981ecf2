"""The tree over labels that are paths. A node's probability is the sum of those of the labels at it and below it."""

from collections.abc import Sequence

import numpy as np

from lightning_swem.core.labels import Label
from lightning_swem.modeling.model_config import ModelConfig


def levels_of(path: str, separator: str) -> list[str]:
    """Return a path's levels, from the widest."""
    return list(filter(None, map(str.strip, path.split(separator.strip() or separator))))


def ancestors_of(config: ModelConfig) -> list[list[int]] | None:
    """Return the `ancestors` for a config's labels. A path that ends above a level is a node of its own there.

    A new model takes the upper levels while their nodes are fewer than the labels, and later keeps those levels. Nodes
    are numbered by their first label, so added labels leave the numbers as they are.
    """
    if not config.hierarchy or not config.has_sparse_ngrams or config.pair_features or config.shortlist:
        return None
    paths = [tuple(levels_of(name, config.hierarchy)) for name in config.label_names]
    sizes = np.cumsum([len({path[:depth] for path in paths}) for depth in range(1, max(map(len, paths)))])
    levels = len(config.ancestors[0]) if config.ancestors else int((sizes < len(paths)).sum())
    if not levels:
        return None
    numbers: dict[tuple, int] = {}
    return [[numbers.setdefault((level, path[: level + 1]), len(numbers)) for level in range(levels)] for path in paths]


class Taxonomy:
    """The nodes that these labels pass through.

    Attributes:
        nodes: Their paths.
        ancestors: (labels, depth): each label's node on each level, and -1 past its end.
    """

    def __init__(self, labels: Sequence[Label], separator: str) -> None:
        paths = [levels_of(str(label), separator) or [str(label)] for label in labels]
        numbers: dict[str, int] = {}
        self.ancestors = np.full((len(paths), max(map(len, paths))), -1)
        for label, path in enumerate(paths):
            for level in range(len(path)):
                self.ancestors[label, level] = numbers.setdefault(separator.join(path[: level + 1]), len(numbers))
        self.nodes = list(numbers)

    def paths_of(self, labels: np.ndarray) -> np.ndarray:
        """Return the nodes (rows, depth) of these class indices. One that it lacks has a single node, unlike all."""
        is_known = labels < len(self.ancestors)
        paths = np.where(is_known[:, None], self.ancestors[labels * is_known], -1)
        paths[~is_known, 0] = len(self.nodes)
        return paths

    def descend(self, probabilities: np.ndarray, to_label: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Follow the most probable child from the top, or the way `to_label`, for probabilities (rows, labels).

        Return the nodes and their probabilities, each (rows, depth). A path ends, with -1 for both, at a label that is
        more probable than each of its children.
        """
        labels = probabilities.argmax(1)
        nodes = []
        scores = []
        for level in self.ancestors[: probabilities.shape[1]].T:
            order = np.argsort(level, kind="stable")
            children, starts = np.unique(level[order], return_index=True)  # -1 stands for ending above this level
            sums = np.add.reduceat(probabilities[:, order], starts, axis=1)
            best = level[labels] if to_label else children[sums.argmax(1)]
            probabilities = probabilities * (level == best[:, None])
            nodes.append(best)
            scores.append(np.where(best >= 0, probabilities.sum(1).clip(max=1), -1))
        return np.column_stack(nodes), np.column_stack(scores)

    def answers(self, probabilities: np.ndarray, threshold: float | None) -> list[list[tuple[str, float]]]:
        """Return each row's nodes with their probabilities, from the top down to the last that reaches the threshold.

        Without a threshold, they lead to the most probable label.
        """
        nodes, scores = self.descend(probabilities, to_label=threshold is None)
        depths = (scores >= (threshold or 0)).sum(1).tolist()
        rows = zip(nodes.tolist(), scores.tolist(), depths, strict=True)
        return [[(self.nodes[path[level]], values[level]) for level in range(depth)] for path, values, depth in rows]

    def verdicts(self, probabilities: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities along `descend`'s path, and whether each node lies above the true label or is it."""
        nodes, scores = self.descend(probabilities)
        return scores, nodes == self.paths_of(targets)
