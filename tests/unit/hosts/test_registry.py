import re
import subprocess
import sys
from pathlib import Path

import lab
from lab.catalog.files import list_bundled_ids
from lab.hosts import load_host
from lab.hosts.registry import list_host_ids, list_host_specs

PACKAGE = Path(lab.__file__).parent


def test_no_module_outside_hosts_names_a_host():
    names = {re.split(r"[- ]", spec.id)[0] for spec in list_host_specs()} | {spec.title for spec in list_host_specs()}
    pattern = re.compile(rf"(?<![a-z])(?:{'|'.join(map(re.escape, names))})(?![a-z])", re.IGNORECASE)
    lines = [
        f"{path.relative_to(PACKAGE)}:{number}: {line.strip()}"
        for path in PACKAGE.rglob("*.py")
        if not path.is_relative_to(PACKAGE / "hosts")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if pattern.search(line)
    ]
    assert lines == []


def test_no_host_package_imports_another():
    for spec in list_host_specs():
        source = "".join(path.read_text() for path in (PACKAGE.parent / spec.package.replace(".", "/")).glob("*.py"))
        assert [other.id for other in list_host_specs() if other.package in source] == [spec.id]


def test_registry_lists_hosts_that_have_parser_and_adapter():
    assert [f"{host_id}-1" for host_id in list_host_ids()] == [
        id for id in list_bundled_ids("parser") if id[-2:] == "-1"
    ]
    assert [load_host(host_id).id for host_id in list_host_ids()] == list_host_ids()


def test_list_host_specs_imports_no_adapter():
    code = "import sys, lab.hosts.registry as r; r.list_host_specs(); print([m for m in sys.modules if 'adapter' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True) == "[]\n"
