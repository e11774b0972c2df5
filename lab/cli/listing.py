"""`lab list`."""

from lab.cli.output import JsonFlag, print_json, print_line


def list_all(as_json: JsonFlag = False) -> None:
    """List the hosts, and the bundled profiles, samples, suites and parsers.

    \b
    Example:
      lab list
    """
    from lab.catalog.files import list_bundled_ids, locate_definition, read_toml
    from lab.hosts.registry import list_host_specs

    def read_documents(kind: str) -> list[dict[str, str]]:
        return [read_toml(locate_definition(kind, name)) for name in list_bundled_ids(kind)]

    hosts = list_host_specs()
    sections: dict[str, list[dict[str, object]]] = {
        "hosts": [{"id": host.id, "title": host.title, "tested": host.tested_versions} for host in hosts],
        "profiles": [
            {"id": p["id"], "title": p["title"], "hosts": sorted(p["hosts"])} for p in read_documents("profile")
        ],
        "samples": [{"id": sample["id"], "title": sample["title"]} for sample in read_documents("sample")],
        "suites": [{"id": suite["id"], "title": suite["title"]} for suite in read_documents("suite")],
        "parsers": [{"id": p["id"], "title": p["description"], "host": p["host"]} for p in read_documents("parser")],
    }
    if as_json:
        print_json(sections)
        return
    width = max(len(str(row["id"])) for rows in sections.values() for row in rows)
    for kind, rows in sections.items():
        print_line(kind.capitalize(), style="bold")
        for row in rows:
            values = row.get("tested") or row.get("hosts")
            detail = f" ({', '.join(values)})" if isinstance(values, list | tuple) else ""
            print_line(f"  {row['id']:{width}}  {row['title']}{detail}")
