"""Each metric from its textbook definition, in 80-digit arithmetic, sharing no code with ours."""

from functools import wraps

import mpmath as mp
import numpy as np

mp.mp.dps = 80
NAN = mp.nan


def divide(a, b):
    return a / b if a else mp.mpf(0)


def total(terms, w):
    return mp.fsum(term * weight for term, weight in zip(terms, w))


def power_sum(u, v, w, p, context):
    return total([abs(a - b) ** p for a, b in zip(u, v)], w) * context["all"] / mp.fsum(w)


def minkowski(u, v, w, context, p=2):
    if p == np.inf:
        return max(abs(a - b) for a, b in zip(u, v))
    return power_sum(u, v, w, mp.mpf(p), context) ** (1 / mp.mpf(p))


def centred(u, w):
    if len(set(u)) == 1:
        return [mp.mpf(0)] * len(u)
    mean = total(u, w) / mp.fsum(w)
    return [a - mean for a in u]


def dot(u, v, w):
    return total([a * b for a, b in zip(u, v)], w)


def cosine(u, v, w, context):
    lengths = mp.sqrt(dot(u, u, w) * dot(v, v, w))
    return dot(u, v, w) / lengths if lengths else NAN


def pearson(u, v, w, context):
    return cosine(centred(u, w), centred(v, w), w, context)


def ranks(u):
    return [mp.mpf(sum(b < a for b in u) + sum(b <= a for b in u) + 1) / 2 for a in u]


def kendall(u, v, w, context):
    a, b = (np.sign(np.subtract.outer(*[np.array(ranks(x), float)] * 2)).ravel() for x in (u, v))
    return int(a @ b) / mp.sqrt(int(a @ a) * int(b @ b)) if a.any() and b.any() else NAN


def spearman(u, v, w, context):
    return pearson(ranks(u), ranks(v), w, context)


def normalized_sqeuclidean(u, v, w, context):
    u, v = centred(u, w), centred(v, w)
    gap = [a - b for a, b in zip(u, v)]
    return divide(dot(gap, gap, w), 2 * (dot(u, u, w) + dot(v, v, w)))


def columns(context):
    return [[mp.mpf(a) for a in column if np.isfinite(a)] for column in context["data"].T.tolist()]


def seuclidean(u, v, w, context):
    if "variances" not in context:
        spread = [centred(column, [1] * len(column)) for column in columns(context)]
        context["variances"] = [divide(mp.fdot(c, c), len(c) - 1) for c in spread]
    variances = context["variances"]
    terms = [(a - b) ** 2 / variances[k] for a, b, k in zip(u, v, context["used"]) if variances[k]]
    if not any(variances):
        return 0
    return mp.sqrt(mp.fsum(terms) * sum(map(bool, variances)) / len(terms)) if terms else NAN


def mahalanobis(u, v, w, context):
    if "inverse" not in context:
        rows = mp.matrix([centred(column, [1] * len(column)) for column in columns(context)])
        scale = mp.diag([1 / mp.norm(rows[k, :]) for k in range(rows.rows)])
        balanced = scale * rows * rows.T * scale
        context["inverse"] = scale * balanced**-1 * scale * (rows.cols - 1)
    gap = mp.matrix([a - b for a, b in zip(u, v)])
    return mp.sqrt((gap.T * context["inverse"] * gap)[0])


def canberra(u, v, w, context):
    terms = [divide(abs(a - b), abs(a) + abs(b)) for a, b in zip(u, v)]
    return total(terms, w) * context["all"] / mp.fsum(w)


def braycurtis(u, v, w, context):
    above, below = (total([abs(a + sign * b) for a, b in zip(u, v)], w) for sign in (-1, 1))
    return divide(above, below) if below or not above else mp.inf


def jensenshannon(u, v, w, context):
    if not any(u) or not any(v):
        return NAN
    p, q = ([divide(a, mp.fsum(row)) for a in row] for row in (u, v))
    terms = [a * mp.log(2 * a / (a + b)) for a, b in [*zip(p, q), *zip(q, p)] if a]
    return mp.sqrt(abs(mp.fsum(terms)) / 2)


def hellinger(u, v, w, context):
    if not any(u) or not any(v):
        return NAN
    p, q = ([mp.sqrt(a / mp.fsum(row)) for a in row] for row in (u, v))
    return mp.sqrt(mp.fsum((a - b) ** 2 for a, b in zip(p, q)) / 2)


def aitchison(u, v, w, context):
    return minkowski(*(centred([*map(mp.log, row)], w) for row in (u, v)), w, context)


def haversine(u, v, w, context):
    def point(latitude, longitude):
        latitude, longitude = latitude / 180, longitude / 180
        circle = mp.cospi(latitude)
        return mp.matrix(
            [circle * mp.cospi(longitude), circle * mp.sinpi(longitude), mp.sinpi(latitude)]
        )

    return mp.mpf("6371.0088") * 2 * mp.asin(min(1, mp.norm(point(*u) - point(*v)) / 2))


def gower(u, v, w, context):
    ranges = [max(column) - min(column) if column else 0 for column in columns(context)]
    terms = [divide(abs(a - b), ranges[k]) for a, b, k in zip(u, v, context["used"])]
    return total(terms, w) / mp.fsum(w)


def boolean(formula):
    def oracle(u, v, w, context):
        cases = [(True, True), (True, False), (False, True), (False, False)]
        counts = [total([(a != 0, b != 0) == case for a, b in zip(u, v)], w) for case in cases]
        return divide(*formula(*counts))

    return oracle


def complement(similarity):
    return wraps(similarity)(lambda *arguments: 1 - similarity(*arguments))


ORACLES = {
    "minkowski": minkowski,
    "cityblock": lambda *a: minkowski(*a, p=1),
    "euclidean": minkowski,
    "chebyshev": lambda *a: minkowski(*a, p=np.inf),
    "sqeuclidean": lambda u, v, w, context: power_sum(u, v, w, 2, context),
    "seuclidean": seuclidean,
    "mahalanobis": mahalanobis,
    "canberra": canberra,
    "braycurtis": braycurtis,
    "hamming": lambda u, v, w, _: total([a != b for a, b in zip(u, v)], w) / mp.fsum(w),
    "cosine_similarity": cosine,
    "cosine": complement(cosine),
    "pearson": pearson,
    "correlation": complement(pearson),
    "normalized_sqeuclidean": normalized_sqeuclidean,
    "kendall": kendall,
    "kendall_distance": complement(kendall),
    "spearman": spearman,
    "spearman_distance": complement(spearman),
    "jaccard": boolean(lambda a, b, c, d: (b + c, a + b + c)),
    "dice": boolean(lambda a, b, c, d: (b + c, 2 * a + b + c)),
    "rogerstanimoto": boolean(lambda a, b, c, d: (2 * (b + c), a + d + 2 * (b + c))),
    "russellrao": boolean(lambda a, b, c, d: (b + c + d, a + b + c + d)),
    "sokalsneath": boolean(lambda a, b, c, d: (2 * (b + c), a + 2 * (b + c))),
    "yule": boolean(lambda a, b, c, d: (2 * b * c, a * d + b * c)),
    "jensenshannon": jensenshannon,
    "hellinger": hellinger,
    "aitchison": aitchison,
    "dot": lambda u, v, w, context: dot(u, v, w) * context["all"] / mp.fsum(w),
    "tanimoto": complement(boolean(lambda a, b, c, d: (b + c, a + b + c))),
    "haversine": haversine,
    "gower": gower,
}
# These rescale or centre rows first, and so are allowed a small absolute error.
RESCALING = {"cosine", "cosine_similarity", "pearson", "correlation", "normalized_sqeuclidean"}
RESCALING |= {"spearman", "spearman_distance", "jensenshannon", "hellinger", "aitchison"}


def true_matrix(x, name, *, w=None, nan_policy="propagate", **parameters):
    x = np.asarray(x, float)
    omit, present = nan_policy == "omit" or name == "gower", np.isfinite(x)
    w = np.ones(x.shape[1]) if w is None else np.asarray(w, float)
    context = {"data": x if omit else x[present.all(axis=1)], "all": mp.fsum(w.tolist())}
    rows, result = [[*map(mp.mpf, row)] for row in x.tolist()], np.full((len(x), len(x)), np.nan)
    for i, j in zip(*np.triu_indices(len(x))):
        used = context["used"] = np.flatnonzero(present[i] & present[j] & (w > 0))
        if len(used) and (omit or present[[i, j]].all()):
            u, v = ([rows[n][k] for k in used] for n in (i, j))
            value = ORACLES[name](u, v, [*map(mp.mpf, w[used].tolist())], context, **parameters)
            result[i, j] = result[j, i] = float(value)
    return result


def assert_true_values(got, x, name, **options):
    """Hold a self-matrix to the promised precision."""
    got, expected = np.asarray(got), true_matrix(x, name, **options)
    relative, absolute = (1e-4, 1e-6) if got.dtype == np.float32 else (1e-10, 1e-13)
    with np.errstate(all="ignore"):
        expected = expected.astype(got.dtype)
        if name == "dot":  # Its error is relative to the product of the rows' lengths.
            weights = np.ones(x.shape[1]) if options.get("w") is None else options["w"]
            lengths = np.hypot.reduce(np.where(np.isfinite(x), x, 0) * np.sqrt(weights), axis=1)
            allowed = absolute * np.outer(lengths, lengths) + np.finfo(got.dtype).tiny
            got = np.where((abs(got - expected) <= allowed) | np.isinf(allowed), expected, got)
        absolute = absolute if name in RESCALING else np.finfo(got.dtype).tiny
        np.testing.assert_allclose(got, expected, rtol=relative, atol=absolute)
    np.testing.assert_array_equal(got, got.T)
