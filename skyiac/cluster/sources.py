"""A task's git workdir and its files on the web: whether they are there, and how a node gets at them."""

import http.client
import os
import re
import shutil
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping

from skyiac.agent import wire
from skyiac.agent.layout import WORKDIR
from skyiac.agent.storage import Failed, copying, git, is_within, without
from skyiac.core.buckets import Location
from skyiac.core.errors import InputError
from skyiac.core.events import Notice, OnEvent
from skyiac.core.parallel import for_each
from skyiac.core.workspace import Workspace
from skyiac.task.model import GitSource, Task

_SECONDS = 30
_TOKEN, _KEY_PATH = "GIT_TOKEN", "GIT_SSH_KEY_PATH"
_TOKEN_USER = "x-access-token"  # GitHub's name for it. GitLab takes any
_SCP_FORM = re.compile(r"(?P<login>[\w.-]+@)?(?P<host>\w[\w.-]*):(?!//)(?P<path>.+)")
_COMMIT = re.compile("[0-9a-f]{7,64}")
_UNREACHABLE = re.compile(
    "(?i)resolve (host|proxy)|timed out|failed to connect|couldn't connect"
    "|connection refused|unreachable|no route|certificate"
)


class _Unreachable(Exception):
    """From here. The nodes may be in another network."""


def web_files(task: Task) -> dict[str, str]:
    """Their addresses, by target."""
    urls = ((target, url) for target, url in task.remote_mounts.items() if isinstance(url, str))
    return {target: url for target, url in urls if Location.parse(url) is None}


def check(workspace: Workspace, task: Task, on_event: OnEvent) -> None:
    def warn(what: str, why: object) -> None:
        text = f"{what} cannot be reached from here ({why}), so only the nodes will find out if it is there."
        on_event(Notice(without(task.secrets.values(), text), is_warning=True))

    def check_file(entry: tuple[str, str]) -> None:
        what = f"The source of {without(task.secrets.values(), entry[0])}"
        try:
            copying.opened(entry[1], _SECONDS, _opener(workspace.environ)).close()
        except (OSError, http.client.HTTPException, ValueError) as error:
            is_refused = isinstance(error, urllib.error.HTTPError) and error.code in (401, 403, 404, 410)
            if is_refused or isinstance(error, ValueError):
                why = copying.why_not_fetched(error) if is_refused else "its address is not well formed"
                raise InputError(f"{what} cannot be fetched: {why}.", "Check the address.") from None
            warn(what, copying.why_not_fetched(error))

    for_each(check_file, list(web_files(task).items()))
    if isinstance(task.workdir, GitSource):
        try:
            _look_up(workspace, task, task.workdir)
        except _Unreachable as error:
            warn("The workdir's repository", error)


def git_order(workspace: Workspace, task: Task, is_launch: bool) -> wire.Message:
    """One commit for all nodes, and a login only if the repository wants it."""
    assert isinstance(task.workdir, GitSource)
    try:
        found = _look_up(workspace, task, task.workdir)
    except _Unreachable:
        found = {"ways": ways_to(task.workdir.url, workspace), "commit": None, "branch": None}
    prefix = f"~/{WORKDIR}/"
    targets = (mount.target for mount in task.file_mounts if is_within(mount.target, prefix))
    overlays = [target[len(prefix) :] for target in targets] if is_launch else None
    return {**found, "ref": task.workdir.ref, "overlays": overlays}


def pinned(workspace: Workspace, task: Task, source: GitSource) -> GitSource:
    """At the commit that its `ref` has now, if the repository can be asked from here."""
    try:
        return source._replace(ref=_look_up(workspace, task, source)["commit"])
    except _Unreachable:
        return source


def ways_to(url: str, workspace: Workspace) -> list[wire.Message]:
    """In the order to try them. As in SkyPilot, a login for the other protocol will do too."""
    scp = _SCP_FORM.fullmatch(url)
    try:
        parts = urllib.parse.urlsplit(
            f"ssh://{scp['login'] or ''}{scp['host']}/{scp['path']}" if scp else url
        )
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if (
        not host
        or host[0] == "-"
        or parts.scheme not in ("https", "http", "ssh", "git")
        or not url.isprintable()
    ):
        raise InputError(
            "The workdir's `url` is not that of a git repository.",
            "Write it as https://HOST/PATH, ssh://HOST/PATH or USER@HOST:PATH.",
        )
    token, key = workspace.environ.get(_TOKEN, "").strip(), _key(workspace)
    if parts.scheme == "ssh":
        web = [] if port else [f"https://{host}/{parts.path.lstrip('/')}"]
        logins = [{"url": one, "user": _TOKEN_USER, "token": token} for one in web if token]
        return [{"url": url, "key": key}] if key else [*({"url": one} for one in web), *logins, {"url": url}]
    bare, user = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), _TOKEN_USER
    if parts.password or (parts.username and not token):  # a token may stand alone before the `@`
        user = urllib.parse.unquote(parts.username or user) if parts.password else user
        token = urllib.parse.unquote(parts.password or parts.username or "")
    elif parts.username:
        user = urllib.parse.unquote(parts.username)
    if not (user + token).isprintable():
        raise InputError("The login for the workdir's repository has a line break.", f"Check {_TOKEN}.")
    ways: list[wire.Message] = [{"url": bare}]
    if token and parts.scheme == "https":
        ways.append({"url": bare, "user": user, "token": token})
    elif key and not port:
        ways.append({"url": f"ssh://git@{host}{parts.path}", "key": key})
    return ways


def _key(workspace: Workspace) -> str:
    path = workspace.environ.get(_KEY_PATH)
    try:
        return workspace.path(path).read_text(errors="replace") if path else ""
    except OSError as error:
        raise InputError(
            f"{_KEY_PATH} cannot be read: {error.strerror}.", "Correct it, or unset it."
        ) from None


def _look_up(workspace: Workspace, task: Task, source: GitSource) -> wire.Message:
    ways, ref = ways_to(source.url, workspace), source.ref
    if ref and (ref.startswith(("-", "+")) or re.search(r"[\s:*?\[\\~^]", ref)):
        raise InputError("The workdir's `ref` is not a branch, tag or commit.", "Correct it.")
    if not shutil.which("git", path=workspace.environ.get("PATH")):
        raise _Unreachable("git is not installed")
    failures = []
    for way in ways:
        with tempfile.TemporaryDirectory() as scratch:
            # With none of the user's own logins, which the nodes will not have either.
            options = ("-F", os.devnull, "-oIdentitiesOnly=yes", "-oIdentityFile=none")
            environ = {**workspace.environ, "HOME": scratch, "XDG_CONFIG_HOME": scratch}
            with git.logged_in(way, scratch, environ, hosts_folder=scratch, ssh_options=options) as tool:
                try:
                    said = tool.do("ls-remote", "--symref", way["url"], *_patterns(ref), seconds=_SECONDS)
                except (Failed, subprocess.TimeoutExpired) as error:
                    failures.append(str(error) if isinstance(error, Failed) else "timed out")
                    continue
        if found := _commit_in(said, ref):
            return {"ways": [way], **found}
        what = f"no branch or tag {ref}" if ref else "no commit on its default branch"
        raise InputError(
            without(task.secrets.values(), f"The workdir's repository has {what}."), "Check `ref`."
        )
    refusals = [failure for failure in failures if not _UNREACHABLE.search(failure)]
    if not refusals:
        raise _Unreachable(failures[-1])
    raise InputError(
        without(task.secrets.values(), f"The workdir's repository cannot be read: {refusals[-1]}."),
        f"Check its `url`. For a private one, set {_TOKEN} (for https://) or {_KEY_PATH}.",
    )


def _patterns(ref: str | None) -> list[str]:
    return [ref, f"{ref}^{{}}"] if ref else ["HEAD"]


def _commit_in(listed: str, ref: str | None) -> wire.Message | None:
    """A branch comes before a tag. A commit cannot be looked up, so only the nodes find a wrong one."""
    pairs = [line.split("\t") for line in listed.splitlines()]
    commits = {name: value for value, name in pairs if not value.startswith("ref: ")}
    if not ref or ref == "HEAD":
        heads = [value.removeprefix("ref: refs/heads/") for value, name in pairs if name == "HEAD"]
        return {"commit": heads[-1], "branch": heads[0] if heads[1:] else None} if "HEAD" in commits else None
    for name in (f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"{ref}^{{}}", ref):
        if name in commits:
            branch = name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else None
            return {"commit": commits[name], "branch": branch}
    return {"commit": ref, "branch": None} if _COMMIT.fullmatch(ref.lower()) else None


def _opener(environ: Mapping[str, str]) -> urllib.request.OpenerDirector:
    import ssl

    authorities = environ.get("SSL_CERT_FILE")
    trusted = ssl.create_default_context(cafile=authorities if os.path.isfile(authorities or "") else None)
    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=trusted))
