"""Imports point down: each folder uses only those below it, and no files form a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import chunkdist

PACKAGE = Path(chunkdist.__file__).parent
FROM_THE_BOTTOM = (
    "extras runtime storage loops stats kernels metrics rows containers engine space verbs "
    "sklearn plot accessor cli"
)


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def imports():
    """For each module, those of the package that it imports anywhere, also just for types."""
    paths = {module_name(path): path for path in PACKAGE.rglob("*.py")}
    found = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in paths:
                members = (f"{node.module}.{each.name}" for each in node.names)
                found[name] |= {each if each in paths else node.module for each in members}
    del found["chunkdist"]  # It only exports.
    return found


def test_no_files_form_a_circle():
    assert len([*TopologicalSorter(imports()).static_order()]) > 100


def test_each_folder_uses_only_those_below_it():
    def level(module):
        return FROM_THE_BOTTOM.split().index(module.split(".")[1])

    pairs = [(name, used) for name, own in imports().items() for used in own - {"chunkdist"}]
    assert [(name, used) for name, used in pairs if level(used) > level(name)] == []
