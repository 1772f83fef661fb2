"""`Metric`, which a user writes or fits, and its kernel for two small blocks."""

from dataclasses import dataclass, field, replace

import numpy as np

from chunkdist.containers import unwrap_all
from chunkdist.containers.streams import from_arrow
from chunkdist.containers.types import Data
from chunkdist.engine.matrix import matrix_in_memory
from chunkdist.engine.schedules import Matrix
from chunkdist.kernels.function import FunctionKernel
from chunkdist.kernels.kernel import Definition, Kernel, TermKernel
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.runner import Runner
from chunkdist.space.checks import refuse_bad_values
from chunkdist.space.loading import Loader
from chunkdist.space.reading import read
from chunkdist.space.request import Needs, Request, choice
from chunkdist.storage.scratch import Scratch, temporary_folder


@dataclass(frozen=True, eq=False, repr=False)
class Metric(Definition):
    """A distance or similarity: ``finish(reducer(term(u, v)))`` over the features.

    The term is compiled into the same loop as the built-in metrics. Weights, gaps, chunks and
    clusters need nothing more from you. `chunkdist.fit` also returns a `Metric`.

    Parameters
    ----------
    name : str
        Shown in messages and stored with results.
    term : callable
        Elementwise NumPy arithmetic on one feature of each row. It may return a tuple.
    function : callable
        In place of `term`: ``f(u, v)`` of two whole rows, as scipy takes it. It is called for each
        pair, and of the other options takes `similarity`, `symmetric` and `bounds`.
    reducer : {np.add, np.maximum}
        How the terms of a pair combine.
    finish : callable, optional
        NumPy function from the totals, one argument for each result of `term`, to the value.
    similarity : bool
        Whether larger means closer.
    symmetric : bool, optional
        Whether swapping the rows leaves the value alone. If so, each pair is computed once. If it
        is not given, the verbs that need to know try a sample of rows.
    total : {"sum", "mean", "ratio"}
        A "sum" is scaled up for omitted features, a "mean" is divided by the weight of those
        used, and the totals of a "ratio" go to `finish` as they are.
    bounds : (float, float), optional
        Values are clipped to this range.
    formula : str
        A description for people.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> lorentzian = chunkdist.Metric(
    ...     "lorentzian", lambda u, v: np.log1p(np.abs(u - v)), symmetric=True
    ... )
    >>> chunkdist.pairwise(np.array([[0.0, 0.0], [1.0, 3.0]]), lorentzian).round(3)
    array([[0.   , 2.079],
           [2.079, 0.   ]])
    """

    family: type[Kernel] = field(init=False)
    is_built_in: bool = field(default=False, init=False)
    distance_twin: str | None = field(default=None, init=False)
    float32: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if (self.term is None) == (self.function is None):
            raise TypeError(
                "A Metric needs either a term, for one feature, or function=, for two whole rows."
            )
        if self.function and (self.finish, self.reducer, self.total) != (None, np.add, "sum"):
            raise TypeError("function= gives the value itself. Drop finish=, reducer= and total=.")
        object.__setattr__(self, "family", TermKernel if self.function is None else FunctionKernel)
        if self.reducer not in (np.add, np.maximum):
            raise ValueError(
                f"reducer={self.reducer!r} is not supported; use np.add or np.maximum."
            )
        object.__setattr__(self, "bounds", self.bounds and tuple(self.bounds))
        choice("total", self.total, "sum", "mean", "ratio")

    def block(self, X: Data, Y: Data) -> np.ndarray:
        """The metric's kernel: the value of each row of `X` against each row of `Y`.

        Parameters
        ----------
        X, Y : array_like or DataFrame
            Two-dimensional. Named features go by name, and others in the order that the metric
            was fitted to.

        Returns
        -------
        numpy.ndarray
            Shape ``(len(X), len(Y))``.

        Examples
        --------
        >>> import chunkdist, numpy as np
        >>> metric = chunkdist.fit(np.array([[0.0], [2.0], [4.0]]), "seuclidean")
        >>> metric.block([[0.0]], [[1.0], [10.0]])
        array([[0.5, 5. ]])
        """
        request = Request.of(_computed(X), _computed(Y), self, Needs(Matrix, at_once=True), {})
        request = replace(request, names=("X", "Y"))
        runner = Runner.on_this_thread(Budget.of_this_process(None))  # It may be in a user's task.
        loader = Loader(
            request, runner, Scratch.inside(temporary_folder(None, None)), is_lazy=False
        )
        space = read(unwrap_all(request.data, request.other, request.selection), loader)
        for each in space.inputs:
            refuse_bad_values(space, each)
        x, y = space.x.rows, space.y.rows
        if not (len(x) and len(y)):
            return np.empty((len(x), len(y)), space.settings.dtype)
        return matrix_in_memory(space.kernel, space.sizes, x, y, runner)


def _computed(data: Data) -> Data:
    return data.compute() if hasattr(type(data), "compute") else from_arrow(data)  # type: ignore[union-attr]
