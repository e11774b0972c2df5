"""The command that installs a system program on this machine."""

import shutil

_INSTALLERS = {"apt-get": "install", "dnf": "install", "zypper": "install", "pacman": "-S", "apk": "add"}


def format_install_command(program: str) -> str:
    package = {"base64": "coreutils", "bwrap": "bubblewrap"}.get(program, program)
    installer = next((name for name in _INSTALLERS if shutil.which(name)), "apt-get")
    return f"sudo {installer} {_INSTALLERS[installer]} {package}"
