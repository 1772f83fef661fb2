"""The built-in metrics, by name."""

from difflib import get_close_matches
from functools import partial

import numpy as np

from chunkdist.kernels import angular, compositions, minkowski, terms
from chunkdist.kernels.function import FunctionKernel
from chunkdist.kernels.haversine import Haversine
from chunkdist.kernels.kendall import Kendall
from chunkdist.kernels.kernel import Definition, RowFunction
from chunkdist.kernels.terms import Boolean
from chunkdist.loops.bits import DIFFERING, SHARE, UNSHARED
from chunkdist.loops.formula import Operand
from chunkdist.loops.numerics import ratio

MetricLike = str | Definition | RowFunction
# Families with terms of their own ignore this one.
built_in = partial(Definition, term=np.multiply, symmetric=True, is_built_in=True)


def _quotient(
    apart: Operand, together: Operand, small_apart: Operand, small_together: Operand
) -> Operand:
    huge = ~(apart + together < np.inf)  # With a weight of 0, an overflow gives NaN.
    apart, together = np.where(huge, small_apart, apart), np.where(huge, small_together, together)
    return np.where(apart == 0, 0, apart / together)


def _jaccard(tt: Operand, tf: Operand, ft: Operand, ff: Operand) -> Operand:
    return ratio(differ := tf + ft, tt + differ)


def _tanimoto(tt: Operand, tf: Operand, ft: Operand, ff: Operand) -> Operand:
    either = tt + (tf + ft)
    return np.where(either == 0, 1, tt / either)


def _dice(tt: Operand, tf: Operand, ft: Operand, ff: Operand) -> Operand:
    return ratio(differ := tf + ft, 2 * tt + differ)


def _rogerstanimoto(tt: Operand, tf: Operand, ft: Operand, ff: Operand) -> Operand:
    return ratio(twice := 2 * (tf + ft), tt + ff + twice)


def _russellrao(tt: Operand, tf: Operand, ft: Operand, ff: Operand) -> Operand:
    return ratio(rest := tf + ft + ff, tt + rest)


def _sokalsneath(tt: Operand, tf: Operand, ft: Operand, ff: Operand) -> Operand:
    return ratio(twice := 2 * (tf + ft), tt + twice)


def _yule(tt: Operand, tf: Operand, ft: Operand, ff: Operand) -> Operand:
    return ratio(2 * tf * ft, tt * ff + tf * ft)


_norm = partial(built_in, float32=True)
_angle = partial(built_in, finish=angular.half_square, bounds=(0, 2), float32=True)
_angle_similarity = partial(built_in, finish=angular.cosine, bounds=(-1, 1), similarity=True)
_boolean = partial(built_in, family=Boolean, total="ratio")

# fmt: off
METRICS = [
    _norm("minkowski", family=minkowski.Minkowski, formula="(Σ w·|u−v|^p)^(1/p)"),
    _norm("cityblock", family=minkowski.Cityblock, formula="Σ w·|u−v|"),
    _norm("euclidean", family=minkowski.Euclidean, formula="√Σ w·(u−v)²"),
    _norm("chebyshev", family=minkowski.Chebyshev, formula="max |u−v|"),
    _norm("sqeuclidean", family=minkowski.SquaredEuclidean, formula="Σ w·(u−v)²"),
    _norm("seuclidean", family=minkowski.Standardized, formula="√Σ (u−v)²/V"),
    _norm("mahalanobis", family=minkowski.Mahalanobis, formula="√((u−v)ᵀ VI (u−v))"),
    built_in("canberra", family=terms.Canberra, term=terms.canberra, float32=True,
             formula="Σ w·|u−v| / (|u|+|v|)"),
    built_in("braycurtis", family=terms.BrayCurtis, term=terms.braycurtis, finish=_quotient,
             total="ratio", formula="Σ w·|u−v| / Σ w·|u+v|"),
    built_in("hamming", family=terms.Hamming, term=np.not_equal, total="mean", bounds=(0, 1),
             bit_gap=DIFFERING, formula="share of features that differ"),
    built_in("dot", family=terms.Dot, term=np.multiply, similarity=True, formula="Σ w·u·v"),
    _angle("cosine", family=angular.Cosine, formula="1 − u·v / (‖u‖‖v‖)"),
    _angle_similarity("cosine_similarity", family=angular.Cosine, distance_twin="cosine",
                      formula="u·v / (‖u‖‖v‖)"),
    _angle("correlation", family=angular.Pearson, formula="1 − pearson"),
    _angle_similarity("pearson", family=angular.Pearson, distance_twin="correlation",
                      formula="ũ·ṽ / (‖ũ‖‖ṽ‖), where ũ = u − mean(u)"),
    built_in("normalized_sqeuclidean", family=angular.CentredSpreads, bounds=(0, 1),
             finish=angular.normalized_square, formula="‖ũ−ṽ‖² / (2·(‖ũ‖² + ‖ṽ‖²))"),
    _angle("spearman_distance", family=angular.Spearman, formula="1 − spearman"),
    _angle_similarity("spearman", family=angular.Spearman, distance_twin="spearman_distance",
                      formula="pearson of average ranks"),
    built_in("kendall_distance", family=Kendall, bounds=(0, 2), formula="1 − kendall"),
    built_in("kendall", family=Kendall, bounds=(-1, 1), similarity=True,
             distance_twin="kendall_distance",
             formula="(concordant − discordant) / √(untied in u · untied in v)"),
    _boolean("jaccard", finish=_jaccard, bit_gap=SHARE, formula="(TF+FT) / (TT+TF+FT)"),
    _boolean("tanimoto", finish=_tanimoto, similarity=True, distance_twin="jaccard", bit_gap=SHARE,
             formula="TT / (TT+TF+FT)"),
    _boolean("dice", finish=_dice, bit_gap=SHARE, formula="(TF+FT) / (2TT+TF+FT)"),
    _boolean("rogerstanimoto", finish=_rogerstanimoto, bit_gap=DIFFERING,
             formula="2(TF+FT) / (TT+FF+2(TF+FT))"),
    _boolean("russellrao", finish=_russellrao, bit_gap=UNSHARED, formula="1 − TT / (TT+TF+FT+FF)"),
    _boolean("sokalsneath", finish=_sokalsneath, bit_gap=SHARE, formula="2(TF+FT) / (TT+2(TF+FT))"),
    _boolean("yule", finish=_yule, formula="2·TF·FT / (TT·FF + TF·FT)"),
    built_in("jensenshannon", family=compositions.JensenShannon, term=compositions.divergence,
             finish=np.sqrt, total="ratio", bounds=(0, np.log(2) ** 0.5),
             formula="√((KL(p‖m) + KL(q‖m)) / 2), where p = u / Σu"),
    built_in("hellinger", family=compositions.Hellinger, total="ratio", bounds=(0, 1),
             formula="‖√p − √q‖ / √2, where p = u / Σu"),
    built_in("aitchison", family=compositions.Aitchison,
             formula="euclidean of log u − mean(log u)"),
    built_in("haversine", family=Haversine,
             formula="great-circle kilometres from latitude and longitude"),
    built_in("gower", family=terms.Gower, term=terms.share_of_range, total="mean", bounds=(0, 1),
             formula="mean of |u−v| / range, or of 0/1 for equal/unequal"),
]
# fmt: on
ALIASES = {
    "manhattan": "cityblock",
    "taxicab": "cityblock",
    "l1": "cityblock",
    "l2": "euclidean",
    "chessboard": "chebyshev",
}
REGISTRY = {metric.name: metric for metric in METRICS}
REGISTRY |= {alias: REGISTRY[name] for alias, name in ALIASES.items()}


def lookup(metric: MetricLike) -> Definition:
    """The definition that a name, a function or a `Metric` stands for."""
    if isinstance(metric, Definition):
        return metric
    if isinstance(metric, str):
        if (name := metric.lower()) in REGISTRY:
            return REGISTRY[name]
        # Only a slip of the keys: a name that is merely like another is another metric.
        close = get_close_matches(name, REGISTRY, 1, cutoff=0.82)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(REGISTRY)}."
        raise ValueError(f"Unknown metric {metric!r}. {hint}")
    if callable(metric):
        name = getattr(metric, "__name__", "function")
        return Definition(f"{name}(u, v)", function=metric, family=FunctionKernel)
    raise TypeError(
        f"metric must be a name, a function or a Metric, not {type(metric).__name__}. "
        "To compare with a second data set, pass it as other=."
    )
