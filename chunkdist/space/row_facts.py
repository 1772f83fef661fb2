"""One fact for each row, gathered in this process, for verbs whose memory may follow the rows."""

from dataclasses import replace

import numpy as np

from chunkdist.rows.groups import in_groups
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.rows.staging import sendable
from chunkdist.runtime.tasks import Call
from chunkdist.space.checks import seems_symmetric
from chunkdist.space.job import Job
from chunkdist.space.settings import survey_requests
from chunkdist.space.survey import rows_left_out


def whole_key(job: Job, role: str) -> np.ndarray:
    return job.x.rows.keys[role].read()[:, 0]


def with_key(job: Job, name: str, values: np.ndarray) -> Rows:
    """The rows of a job of one input, which then carry these values to their tiles."""
    key = sendable(values[:, None], job.scratch, job.sizes.budget)
    return job.x.rows.with_labels(None).with_keys({name: key})


def in_order_of_label(job: Job, rows: Rows) -> tuple[Rows, np.ndarray]:
    """A copy of those that have one of ``labels=``, and where each of them was."""
    copy = in_groups(rows, job.sizes, job.runner, job.scratch, "labels").rows
    keys = {role: own for role, own in copy.keys.items() if role not in (POSITION, "labels")}
    return replace(copy, keys=keys), copy.keys[POSITION].read()[:, 0]


def are_usable(job: Job) -> np.ndarray:
    """Which rows have a group, and a value against other rows."""
    rows = job.x.rows.with_labels(None)
    sizes = job.sizes
    survey = job.x.survey
    usable = ~np.isnan(whole_key(job, "by")) if "by" in rows.keys else np.ones(len(rows), bool)
    if survey and (survey.incomplete or survey.undefined):
        ((asked, _),) = survey_requests(job.request, job.settings, sizes, [job.x.table])
        cuts = rows.task_cuts(sizes)
        calls = [Call(rows_left_out, rows[cut].deferred(), asked, sizes, work=1) for cut in cuts]
        usable &= ~np.concatenate(job.x.runner(job.runner).run(calls, "Gaps"))
    return usable


def require_symmetric(job: Job) -> None:
    if not seems_symmetric(job.request.metric, job.settings, job.x.rows, job.sizes, job.runner):
        raise ValueError(
            f"{job.request.verb.name} needs a symmetric metric, and {job.request.metric.name} "
            "changes when two rows are swapped. Use the mean of its two directions, or the greater."
        )
