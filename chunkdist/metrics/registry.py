"""The built-in metrics, by name."""

from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from chunkdist.metrics.angular import Angular, Ranked, cosine, normalized_square
from chunkdist.metrics.base import Metric
from chunkdist.metrics.block import ratio
from chunkdist.metrics.boolean import Boolean
from chunkdist.metrics.function import Function
from chunkdist.metrics.minkowski import Mahalanobis, Minkowski, Standardized
from chunkdist.metrics.special import Gower, Haversine, JensenShannon


def _canberra(u: Any, v: Any) -> Any:
    half = np.where(np.abs(u) > 1, 0.5, 1)  # So that |u| + |v| cannot overflow.
    u, v = u * half, v * half
    size = np.abs(u) + np.abs(v)
    return np.abs(u - v) / np.where(size == 0, 1, size)


def _braycurtis(u: Any, v: Any) -> tuple[Any, ...]:
    """Each sum twice: the scaled pair stands in if the plain one overflows."""
    apart, together = np.abs(u * 0.5 - v * 0.5), np.abs(u * 0.5 + v * 0.5)
    return apart, together, apart * 2.0**-64, together * 2.0**-64


def _quotient(apart: Any, together: Any, small_apart: Any, small_together: Any) -> Any:
    huge = apart + together == np.inf
    apart, together = np.where(huge, small_apart, apart), np.where(huge, small_together, together)
    return np.where(apart == 0, 0, apart / together)


def _jaccard(tt: Any, tf: Any, ft: Any, ff: Any) -> Any:
    return ratio(differ := tf + ft, tt + differ)


def _dice(tt: Any, tf: Any, ft: Any, ff: Any) -> Any:
    return ratio(differ := tf + ft, 2 * tt + differ)


def _rogerstanimoto(tt: Any, tf: Any, ft: Any, ff: Any) -> Any:
    return ratio(twice := 2 * (tf + ft), tt + ff + twice)


def _russellrao(tt: Any, tf: Any, ft: Any, ff: Any) -> Any:
    return ratio(rest := tf + ft + ff, tt + rest)


def _sokalsneath(tt: Any, tf: Any, ft: Any, ff: Any) -> Any:
    return ratio(twice := 2 * (tf + ft), tt + twice)


def _yule(tt: Any, tf: Any, ft: Any, ff: Any) -> Any:
    return ratio(2 * tf * ft, tt * ff + tf * ft)


_DISTANCE: dict[str, Any] = {"bounds": (0, 2), "float32": True}
_SIMILARITY: dict[str, Any] = {"bounds": (-1, 1), "similarity": True, "finish": cosine}

# fmt: off
METRICS = [
    Minkowski(name="minkowski", parameters=("p", "w"), formula="(Σ w·|u−v|^p)^(1/p)"),
    Minkowski(name="cityblock", p=1, formula="Σ w·|u−v|"),
    Minkowski(name="euclidean", formula="√Σ w·(u−v)²"),
    Minkowski(name="chebyshev", p=np.inf, formula="max |u−v|"),
    Minkowski(name="sqeuclidean", root=False, formula="Σ w·(u−v)²"),
    Standardized(name="seuclidean", formula="√Σ (u−v)²/V"),
    Mahalanobis(name="mahalanobis", formula="√((u−v)ᵀ VI (u−v))"),
    Metric("canberra", _canberra, symmetric=True, float32=True, formula="Σ w·|u−v| / (|u|+|v|)"),
    Metric("braycurtis", _braycurtis, finish=_quotient, total="ratio", symmetric=True,
           formula="Σ w·|u−v| / Σ w·|u+v|"),
    Metric("hamming", np.not_equal, total="mean", bounds=(0, 1), symmetric=True,
           formula="share of features that differ"),
    Angular(name="cosine", **_DISTANCE, formula="1 − u·v / (‖u‖‖v‖)"),
    Angular(name="cosine_similarity", twin="cosine", **_SIMILARITY, formula="u·v / (‖u‖‖v‖)"),
    Angular(name="correlation", centred=True, **_DISTANCE, formula="1 − pearson"),
    Angular(name="pearson", centred=True, twin="correlation", **_SIMILARITY,
            formula="ũ·ṽ / (‖ũ‖‖ṽ‖), where ũ = u − mean(u)"),
    Angular(name="normalized_sqeuclidean", centred=True, finish=normalized_square, bounds=(0, 1),
            formula="‖ũ−ṽ‖² / (2·(‖ũ‖² + ‖ṽ‖²))"),
    Ranked(name="spearman_distance", **_DISTANCE, formula="1 − spearman"),
    Ranked(name="spearman", twin="spearman_distance", **_SIMILARITY,
           formula="pearson of average ranks"),
    Boolean(name="jaccard", finish=_jaccard, formula="(TF+FT) / (TT+TF+FT)"),
    Boolean(name="dice", finish=_dice, formula="(TF+FT) / (2TT+TF+FT)"),
    Boolean(name="rogerstanimoto", finish=_rogerstanimoto, formula="2(TF+FT) / (TT+FF+2(TF+FT))"),
    Boolean(name="russellrao", finish=_russellrao, formula="1 − TT / (TT+TF+FT+FF)"),
    Boolean(name="sokalsneath", finish=_sokalsneath, formula="2(TF+FT) / (TT+2(TF+FT))"),
    Boolean(name="yule", finish=_yule, formula="2·TF·FT / (TT·FF + TF·FT)"),
    JensenShannon(name="jensenshannon", formula="√((KL(p‖m) + KL(q‖m)) / 2), where p = u / Σu"),
    Haversine(name="haversine", formula="great-circle kilometres from latitude and longitude"),
    Gower(name="gower", formula="mean of |u−v| / range, or of 0/1 for equal/unequal"),
]
# fmt: on
ALIASES = {
    "manhattan": "cityblock",
    "taxicab": "cityblock",
    "l1": "cityblock",
    "l2": "euclidean",
    "chessboard": "chebyshev",
}
REGISTRY = {metric.name: replace(metric, built_in=True) for metric in METRICS}
REGISTRY |= {alias: REGISTRY[name] for alias, name in ALIASES.items()}


def lookup(metric: Any) -> Metric:
    """The `Metric` that a name, a function or a `Metric` stands for."""
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, str):
        if (name := metric.lower()) in REGISTRY:
            return REGISTRY[name]
        close = get_close_matches(name, REGISTRY, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(REGISTRY)}."
        raise ValueError(f"Unknown metric {metric!r}. {hint}")
    if callable(metric):
        return Function(getattr(metric, "__name__", "function") + "(u, v)", metric)
    raise TypeError(
        f"metric must be a name, a function or a Metric, not {type(metric).__name__}. "
        "To compare with a second data set, pass it as other=."
    )
