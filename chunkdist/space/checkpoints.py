"""The results of a stored job's tasks, kept in its work folder so that a later run has them."""

import json
from collections.abc import Iterable
from functools import partial
from itertools import chain

from chunkdist.engine.work import Part
from chunkdist.rows.records import Records
from chunkdist.rows.shuffle import Piece, Shuffle
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call, shared
from chunkdist.storage.checksums import DamagedFile, checksum, seal, unseal
from chunkdist.storage.location import Location
from chunkdist.storage.scratch import Scratch, StagedTable
from chunkdist.storage.store import Store


class Checkpoints:
    """Each finished part leaves its pieces, and then a note that lists them."""

    def __init__(self, store: Store, name: str, shuffle: Shuffle) -> None:
        """Keep parts under `name`, which says what is computed. Other work gets other notes."""
        scratch = Scratch(store.interim_folder())
        scratch.create()
        self.shuffle = shuffle._replace(scratch=scratch)
        self.name = f"{name} {checksum(shuffle.borders.tobytes())}"

    def run(self, parts: list[Part], runner: Runner, title: str) -> list[Piece]:
        """The pieces of all parts. Only those that no earlier run left intact are computed."""
        folder, handle = self.shuffle.scratch.folder, shared(self.shuffle)
        notes = [folder / checksum(f"{self.name} {part.name}".encode()) for part in parts]
        present = set(folder.names())
        checks = [Call(_verify, note, work=1) for note in notes if note.name in present]
        earlier = dict(filter(None, runner.run(checks, "Verifying")))
        calls: list[Call[list[Piece]]] = [
            part.call(Call(partial, _keep, handle, note))
            for note, part in zip(notes, parts)
            if note.name not in earlier
        ]
        pieces = list(chain.from_iterable(earlier.values()))
        runner.run_all(calls, lambda call, own: pieces.extend(own), title)
        return pieces


def _keep(shuffle: Shuffle, note: Location, pages: Iterable[Records]) -> list[Piece]:
    pieces = shuffle.deal(pages, to_hold=0)
    listed = [
        [each.keys.start, each.keys.stop, each.count, each.content.describe()]
        for each in pieces
        if isinstance(each.content, StagedTable)
    ]
    note.write(seal(json.dumps(listed).encode()))
    return pieces


def _verify(note: Location) -> tuple[str, list[Piece]] | None:
    if (content := unseal(note.read_if_there())) is None:
        return None
    pieces = []
    for start, stop, count, described in json.loads(content):
        table = StagedTable.restore(described, note.parent)
        try:
            table.read()
        except DamagedFile:
            return None
        pieces.append(Piece(range(start, stop), count, table))
    return note.name, pieces
