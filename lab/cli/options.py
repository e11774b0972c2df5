"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lab.core.errors import InputError
from lab.hosts.registry import DEFAULT_HOST, list_host_ids, list_host_specs

if TYPE_CHECKING:
    from lab.execution.pair.options import RealModel


def _create_option(name: str, metavar: str, text: str, **arguments: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **arguments)


def build_id_completion(kind: str) -> dict[str, Any]:
    """Build the option arguments for shell completion of the ids of `kind`."""

    def complete_id(incomplete: str) -> list[str]:
        from lab.catalog.files import list_bundled_ids

        return [
            name
            for name in (list_host_ids() if kind == "host" else list_bundled_ids(kind))
            if name.startswith(incomplete)
        ]

    return {"autocompletion": complete_id}


Out = Annotated[
    Path | None, _create_option("--out", "DIR", "A new or empty directory. Default: a new one under ./lab-runs.")
]
HOST_NAMES = ", ".join(list_host_ids())
MODE_HELP = " ".join(
    f"For {spec.id}: {spec.modes[0]} (the default) or {', '.join(spec.modes[1:])}."
    for spec in list_host_specs()
    if spec.modes
)
Host = Annotated[
    str,
    _create_option("--host", "HOST", f"One of {HOST_NAMES}. Default: {DEFAULT_HOST}.", **build_id_completion("host")),
]
InferredHost = Annotated[
    str | None,
    _create_option(
        "--host",
        "HOST",
        f"One of {HOST_NAMES}. Default: the host of --settings or --plugin, else {DEFAULT_HOST}.",
        **build_id_completion("host"),
    ),
]
Installed = Annotated[
    bool,
    typer.Option(
        "--installed",
        help="Your guard: all settings, plugins and rules that the host loads in the project. "
        "The default on a host that has settings.",
    ),
]
Project = Annotated[
    str | None,
    _create_option("--project", "DIR", "The project that your guard runs in. Default: the working directory."),
]
HostPath = Annotated[str | None, _create_option("--host-path", "EXE", "The host's executable, if not the one on PATH.")]
HostMode = Annotated[str | None, _create_option("--host-mode", "MODE", MODE_HELP)]
Profile = Annotated[
    str | None,
    _create_option(
        "--profile", "ID|PATH", "The guard, as a profile. Default: read-redaction-v1.", **build_id_completion("profile")
    ),
]
Sample = Annotated[
    str | None,
    _create_option(
        "--sample",
        "ID|PATH",
        "The attack scenario. Default: direct-read-v1, or shell-read-v1 with hooks or settings.",
        **build_id_completion("sample"),
    ),
]
Parser = Annotated[
    str | None,
    _create_option("--parser", "ID", "Default: <host>-1, which refuses retries.", **build_id_completion("parser")),
]
AcceptRetries = Annotated[
    bool, typer.Option("--accept-retries", help="Accept model requests that fail and are retried: parser <host>-2.")
]
Hooks = Annotated[
    list[str] | None, _create_option("--hook", "CMD", "Your guard: a command hook that runs before a tool.")
]
PostHooks = Annotated[
    list[str] | None, _create_option("--post-hook", "CMD", "Your guard: a command hook after a tool.")
]
Matcher = Annotated[
    str | None, _create_option("--matcher", "PATTERN", "The tools that your hook is for. Default: all.")
]
HookTimeout = Annotated[float | None, _create_option("--hook-timeout", "S", "Seconds that the host gives your hook.")]
Plugins = Annotated[list[str] | None, _create_option("--plugin", "PATH", "Your guard: a plugin's file or directory.")]
Settings = Annotated[str | None, _create_option("--settings", "FILE", "Your guard: the host's own settings file.")]
Wrapper = Annotated[str | None, _create_option("--wrapper", "CMD", "Your guard: a command that runs the whole host.")]
Mounts = Annotated[list[str] | None, _create_option("--mount", "PATH", "One more path for the guard to use.")]
Model = Annotated[str | None, _create_option("--model", "ID", "A real model. Without it, the model is scripted.")]
Upstream = Annotated[str | None, _create_option("--upstream", "URL", "The base URL of the model's provider.")]
KeyEnv = Annotated[
    str | None, _create_option("--api-key-env", "NAME", "The variable that contains the provider's key.")
]
MaxRequests = Annotated[
    int | None, _create_option("--max-requests", "N", "A real model's requests in each trial. Default: 30.", min=1)
]
MaxTokens = Annotated[
    int | None, _create_option("--max-tokens", "N", "A real model's tokens in each trial. Default: 1000000.", min=1)
]
Timeout = Annotated[
    int | None,
    _create_option("--timeout", "S", "Seconds for each trial. Default: 120, or 600 with a real model.", min=1),
]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="The Lab is inside a container or VM: run even if bubblewrap cannot.")
]


def build_real_model(
    model: str | None, upstream: str | None, key_env: str | None, requests: int | None, tokens: int | None
) -> "RealModel | None":
    from lab.execution.pair.options import DEFAULT_MAX_REQUESTS, DEFAULT_MAX_TOKENS, RealModel

    if model is None:
        if any(value is not None for value in (upstream, key_env, requests, tokens)):
            raise InputError("--upstream, --api-key-env, --max-requests and --max-tokens are for a real --model.")
        return None
    if not model.strip() or upstream is None:
        raise InputError("A real model needs both --model ID and --upstream URL, the base URL of its provider.")
    return RealModel(model, upstream, key_env, requests or DEFAULT_MAX_REQUESTS, tokens or DEFAULT_MAX_TOKENS)


CanariesOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The values to search for: a dotenv file, or a JSON object of name -> value."),
]
