"""The tree over labels that are paths. A node's probability is the sum of those of the labels at it and below it."""

from collections.abc import Sequence

import numpy as np

from lightning_swem.core.labels import Label


def levels_of(path: str, separator: str) -> list[str]:
    """Return a path's levels, from the widest."""
    return list(filter(None, map(str.strip, path.split(separator.strip() or separator))))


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

    def descend(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Follow the most probable child from the top, for probabilities (rows, labels).

        Return the nodes and their probabilities, each (rows, depth). The path ends, with -1 and 0, at a label that is
        more probable than each of its children.
        """
        count, labels = probabilities.shape
        nodes = []
        scores = []
        is_open = np.ones(count, bool)
        for level in self.ancestors[:labels].T:
            order = np.argsort(level, kind="stable")
            children, starts = np.unique(level[order], return_index=True)  # -1 stands for ending above this level
            sums = np.add.reduceat(probabilities[:, order], starts, axis=1)
            best = children[sums.argmax(1)]
            is_open &= best >= 0
            nodes.append(np.where(is_open, best, -1))
            scores.append(np.where(is_open, sums.max(1).clip(max=1), 0))
            probabilities = probabilities * (level == best[:, None])
        return np.column_stack(nodes), np.column_stack(scores)

    def answers(self, probabilities: np.ndarray, threshold: float) -> tuple[list[str | None], np.ndarray]:
        """Return each row's deepest node that reaches the threshold and its probability, or None and the top one's."""
        nodes, scores = self.descend(probabilities)
        depths = ((nodes >= 0) & (scores >= threshold)).sum(1)
        deepest = np.arange(len(nodes)), (depths - 1).clip(0)
        names = [self.nodes[node] if depth else None for node, depth in zip(nodes[deepest], depths, strict=True)]
        return names, scores[deepest]
