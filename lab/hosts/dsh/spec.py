"""The spec of DeepSeek Harness."""

from lab.hosts.spec import HostSpec, PluginType
from lab.hosts.storage import HostStorage, Store

SPEC = HostSpec(
    id="dsh",
    title="DeepSeek Harness",
    approval_pattern=r"\AError: the user rejected tool ",
    tested_versions=("0.2.1-rc.2", "0.1.5-rc.1"),
    runtime_paths=(
        "home/dsh/.anonymous-user-id",
        "home/dsh/profiles/headless",
        "home/dsh/storages",
        "tmp/dsh-spill-*",
        "tmp/dsh-subprocess-*",
    ),
    log_directory="dsh/sessions",
    config_directory=".dsh",
    config_variable="DSH_HOME",
    reserved_variables=r"(?:DSH|DEEPSEEK)_\w+|NARB_NATIVE_CACHE_DIR|PKG_NATIVE_CACHE_PATH",
    project_variable="CLAUDE_PROJECT_DIR",
    has_cache=True,
    hides_secret_variables=True,
    plugin_type=PluginType.MODULE,
    storage=HostStorage(
        log_directories=("sessions",),
        login_files=(".credentials.yaml", ".env"),
        stores={
            "sessions/*": Store.SESSION_DATA,
            "storages/*": Store.SESSION_DATA,
            "attachments/*": Store.PASTE_CACHE,
            "profiles/*": Store.CONFIGURATION,
            "*.yml": Store.CONFIGURATION,
            "*.yaml": Store.CONFIGURATION,
        },
    ),
)
