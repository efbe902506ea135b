"""Whether to talk to W&B, to which project, and in what environment. It does not start the client."""

import configparser
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from study.config.schema import WandbSettings
from study.errors import StudyError
from study.records import RUNS

TRACKING = RUNS / ".tracking"  # what belongs to no single run
_SET_BY_AGENT = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")


def mode() -> str:
    """How runs are logged: `online` once logged in, unless W&B was told `offline` or `disabled`."""
    asked = _client_setting("mode").lower()
    if asked == "disabled":
        return "disabled"
    return "online" if asked not in ("offline", "dryrun") and is_logged_in() else "offline"


def is_logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    if not Path(os.environ.get("NETRC") or "~/.netrc").expanduser().exists():
        return False
    import wandb
    from wandb.sdk.lib.wbauth import read_netrc_auth

    try:
        return bool(read_netrc_auth(host=_client_setting("base_url") or wandb.Settings().base_url))
    except (wandb.Error, ValueError):  # a malformed key or address
        return False


def require_login(purpose: str) -> None:
    """Refuses to go on without an account, where the client would wait at a prompt."""
    if not is_logged_in():
        raise StudyError(f"{purpose} needs a W&B account. Run `wandb login`, or set WANDB_API_KEY.")


def agent_run_id() -> str:
    """The run that `wandb agent` started this process for, if it did."""
    return os.environ.get("WANDB_RUN_ID", "") if os.environ.get("WANDB_SWEEP_ID") else ""


def leave_agent() -> None:
    """Forgets the agent's run id, which the client would take over any that it is given."""
    for name in _SET_BY_AGENT:
        os.environ.pop(name, None)


def destination(settings: WandbSettings, before: tuple[str, str] = ("", "")) -> tuple[str, str]:
    """Entity and project: an agent's, or our settings', or W&B's own, or those that a run already has."""
    own = (settings.entity, "" if settings.project == WandbSettings.project else settings.project)
    theirs = (_client_setting("entity"), _client_setting("project"))
    choices = (theirs, own, before) if agent_run_id() else (own, theirs, before)
    entity, project = (next(filter(None, names), "") for names in zip(*choices, strict=True))
    return entity, project or WandbSettings.project


def check_destination(settings: WandbSettings) -> None:
    for name in destination(settings):
        if len(name) > 128 or re.search(r"[/\\#?%:]", name):
            raise StudyError(f"W&B takes names of up to 128 characters without / \\ # ? % :, not '{name}'.")


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary home for an online client: its logs quote the server, and its artifacts name a path."""
    return tempfile.TemporaryDirectory(prefix="study-wandb-", ignore_cleanup_errors=True)


def client_environment(scratch: Path, *, for_agent: bool = False) -> dict[str, str]:
    """An environment that keeps the client's files in `scratch`, and an agent's run id from other runs."""
    dropped = ("WANDB_SERVICE", "WANDB_RESUME", "WANDB_MODE", *(() if for_agent else _SET_BY_AGENT))
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    environment.setdefault("WANDB_ERROR_REPORTING", "false")
    if server := _client_setting("base_url"):  # with WANDB_DIR moved, the client would miss its settings file
        environment["WANDB_BASE_URL"] = server
    root = scratch.absolute()
    folders = {"WANDB_DIR": root, "WANDB_CACHE_DIR": root / "cache", "WANDB_DATA_DIR": root / "data"}
    return environment | {name: str(folder) for name, folder in folders.items()}


@contextmanager
def client_session(scratch: Path, mode: str) -> Iterator[None]:
    """Starts the client anew in `client_environment`, since it reads its environment only when it starts."""
    before = dict(os.environ)
    _replace_environment(client_environment(scratch) | {"WANDB_MODE": mode, "WANDB_SILENT": "true"})
    try:
        import wandb

        try:
            yield
        finally:
            wandb.teardown()
    finally:
        _replace_environment(before)


def reason(error: BaseException | str) -> str:
    """An error in one line. A server may quote the request, so whatever looks like a key is removed."""
    text = " ".join((str(error) or type(error).__name__).split())
    if key := os.environ.get("WANDB_API_KEY"):
        text = text.replace(key, "***")
    return re.sub(r"[\w+=-]{40,}", "***", text)[:300].rstrip(".")


def _replace_environment(wanted: Mapping[str, str]) -> None:
    for name in [name for name in os.environ if name.startswith("WANDB_") and name not in wanted]:
        del os.environ[name]
    os.environ.update({name: value for name, value in wanted.items() if name.startswith("WANDB_")})


def _client_setting(name: str) -> str:
    """One of W&B's own settings, from the environment or the files that `wandb offline` and `login` write."""
    if value := os.environ.get(f"WANDB_{name.upper()}"):
        return value
    root = Path(os.environ.get("WANDB_DIR", ""))
    personal = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    files = configparser.ConfigParser(interpolation=None)
    try:
        files.read([folder / "settings" for folder in (personal, root / "wandb", root / ".wandb")])
    except (configparser.Error, ValueError):
        return ""
    return files.get("default", name, fallback="")
