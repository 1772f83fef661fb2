"""Check the keys of a job's inputs, and join them to their rows."""

from dataclasses import replace
from itertools import compress

import numpy as np

from chunkdist.containers.keys import Window, require_matching, windows_of
from chunkdist.containers.table import Table
from chunkdist.rows.rows import WORD, Rows
from chunkdist.rows.staging import sendable
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call
from chunkdist.space.inputs import Input
from chunkdist.space.request import Request
from chunkdist.storage.scratch import Scratch


def windows(tables: list[Table]) -> dict[str, list[Window]]:
    """The windows of each column of ``exclude=``, and of each of ``by=`` that has one."""
    found = {}
    for role in {"by", "exclude"} & tables[0].keys.keys():
        keys = [table.keys[role] for table in tables]
        own = windows_of(keys)
        found[role] = own if role == "exclude" else [*compress(own, keys[0].has_window)]
    return {role: found[role] for role in ("by", "exclude") if found.get(role)}


def refuse_unfit(request: Request, tables: list[Table]) -> None:
    """Refuse keys that do not fit each other or their rows, before any row is read."""
    for role in tables[0].keys.keys() & tables[-1].keys.keys():
        require_matching(tables[0].keys[role], tables[-1].keys[role], request.has_an_index)
    windows(tables)
    if any(getattr(tables[-1].keys.get("classes"), "has_window", ())):
        raise ValueError("classes= takes no windows. Bin that column first, as with pandas.cut.")
    if (weights := tables[-1].keys.get("weights")) and weights.kinds not in (
        ["numbers"],
        ["unknown"],
    ):
        raise TypeError(
            f"weights= holds {' and '.join(weights.kinds)}. Give one number for each row."
        )
    for table in tables:
        for key in table.keys.values():
            if key.words is not None and table.samples.shape is not None:
                key.in_order_of(table.samples.index, table.samples.size)


def with_own_keys(each: Input, scratch: Scratch, runner: Runner) -> Input:
    """The input with the keys that are in this process joined to its rows."""
    keys = {}
    for role, key in each.table.keys.items():
        if role in each.rows.keys:
            continue
        labels = each.table.samples.index
        if labels is None and key.index is not None and each.rows.label_type:
            read = Call(Rows.labels, each.rows.only_labels().deferred())
            labels = runner.run([read], "Keys")[0]
        if key.words is None:  # A dask DataFrame with no rows gave none.
            words = np.empty((0, len(key.names)), WORD)
        else:
            words = key.in_order_of(labels, len(each.rows))
        keys[role] = sendable(words, scratch, runner.budget)
    return replace(each, keys=keys) if keys else each


def doubtful_groups(inputs: list[Input], is_indexed: bool) -> list[str]:
    """What a warning should say of ``by=`` keys that may be slips. An index has said its own."""
    sides = [each.table.keys["by"].groups for each in inputs if "by" in each.table.keys]
    found, doubts = [groups for groups in sides if groups], []
    if len(found) == 2 and len(absent := found[0].absent_from(found[1])):
        doubts.append(
            f"{found[0].rows[absent].sum()} row(s) have a by= key that {inputs[1].name} lacks, "
            f"such as {found[0].name(absent[0])}, and so go with none of its rows."
        )
    for each, groups in zip(inputs[: 1 if is_indexed else 2], found):
        if len(twins := groups.lookalikes()):
            doubts.append(
                f"{len(twins)} by= keys of {each.name} differ from another only in case or outer "
                f"spaces, such as {groups.name(twins[0])} and {groups.name(twins[1])}, and count "
                "as different groups."
            )
    return doubts


def count_missing(each: Input, sizes: Sizes, runner: Runner) -> int:
    """Rows that are in no group, or have no label. A missing weight is refused."""
    keys = {role: own for role, own in each.rows.keys.items() if role not in ("exclude", "classes")}
    if not keys or not len(each.rows):
        return 0
    rows = each.rows.no_data().with_keys(keys)
    cuts = rows.cuts(sizes.labels_block(len(keys) * WORD.itemsize))
    calls = [Call(_count_missing, rows[cut], work=1) for cut in cuts]
    return sum(each.runner(runner).run(calls, "Keys"))


def _count_missing(rows: Rows) -> int:
    is_missing = {role: np.isnan(words[:, 0]) for role, words in rows.read_keys().items()}
    if (lacks_weight := is_missing.get("weights", np.False_)).any():
        raise ValueError(
            f"weights= is missing or infinite at position {rows.positions[lacks_weight.argmax()]}. "
            "Fill it, with 0 for a row that is not to count."
        )
    return int(np.logical_or.reduce(list(is_missing.values())).sum())
