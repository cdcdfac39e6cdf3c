"""Pictures of results. Each function returns a Matplotlib figure, and uses no pyplot state."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError(
        "Pictures need Matplotlib; install it with: pip install 'tenalgos[plot]'", name="matplotlib"
    )

from tenalgos.plot.bars import comparison, itemsets, ranks, rules
from tenalgos.plot.curves import convergence
from tenalgos.plot.groups import clustering, clusters
from tenalgos.plot.saving import format_of, save
from tenalgos.plot.scores import confusion, predictions
from tenalgos.plot.trees import tree

__all__ = [
    "clustering",
    "clusters",
    "comparison",
    "confusion",
    "convergence",
    "format_of",
    "itemsets",
    "predictions",
    "ranks",
    "rules",
    "save",
    "tree",
]
