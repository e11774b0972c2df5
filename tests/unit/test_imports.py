"""Import rules that the layer contracts in pyproject.toml do not cover."""

import graphlib

import grimp


def test_modules_have_no_import_cycle():
    graph = grimp.build_graph("lab", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)
