"""`Metric.block`: a kernel on two small inputs, read as the verbs read theirs."""

from dataclasses import replace

import numpy as np

from chunkdist.containers import unwrap_all
from chunkdist.containers.types import Data
from chunkdist.kernels.definition import Metric
from chunkdist.kernels.sparse import kernel_for
from chunkdist.loops.numerics import quietly
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import DENSE, LONG
from chunkdist.space.aligning import with_columns_in_order
from chunkdist.space.checks import refuse_bad_values
from chunkdist.space.inputs import Input
from chunkdist.space.request import Request
from chunkdist.space.settings import settings_for, sizes_for, statistics_needed
from chunkdist.space.survey import SurveyRequest, survey_rows
from chunkdist.verbs.matrix import PAIRWISE


@quietly
def block(metric: Metric, x: Data, y: Data) -> np.ndarray:
    """On the calling thread, since it may be inside a task of the user's own."""
    request = Request.of(PAIRWISE, {"data": _computed(x), "other": _computed(y), "metric": metric})
    tables = with_columns_in_order(
        request, unwrap_all(request.data, request.other, request.selection)
    )
    settings, family = settings_for(request, tables), request.metric.family
    runner = Runner(
        replace(Budget.of_this_process(None), threads=1), progress=False, in_process=True
    )
    sizes = sizes_for(request, settings, tables, runner.budget)
    sizes = replace(sizes, layout=DENSE) if sizes.layout is LONG else sizes
    if statistics_needed(request, settings, sizes):
        raise ValueError(f"{metric.name} needs statistics; get it from chunkdist.fit(data, ...).")
    kept = settings.kept.positions if settings.kept else None
    values = [
        Input("", table, table.source.rows(), kept=kept).rows.read_for(sizes) for table in tables
    ]
    asked = SurveyRequest(domain=family.domain(settings), undefined_rows=family.undefined_rows)
    for name, table, own in zip("XY", tables, values):
        rows = Rows.of(own, own.dtype)
        found = Input(name, table, table.source.rows(), survey_rows(rows, asked, sizes), kept=kept)
        refuse_bad_values(request, settings, found, runner)
    out = np.empty((len(values[0]), len(values[1])), settings.dtype)
    if out.size:
        kernel = kernel_for(request.metric, settings, sizes.layout)
        kernel.write_tile(kernel.prepare(values[0]), kernel.prepare(values[1]), out)
    return out


def _computed(data: Data) -> Data:
    return data.compute() if hasattr(type(data), "compute") else data  # type: ignore[union-attr]
