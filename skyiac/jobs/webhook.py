"""Telling a web address that a job has ended. The address is a secret, and is in no message."""

import http.client
import json
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from skyiac.core.errors import InputError, SkyiacError
from skyiac.jobs.model import ManagedJob

_SECONDS = 15


def check(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url and "@" not in parts.netloc
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise InputError(
        "The webhook is not a web address.", "Write it as https://HOST/PATH, with no login in it."
    )


def tell(url: str, job: ManagedJob) -> None:
    """`text` is what Slack and its kin show."""
    name = f" ({job.name})" if job.name else ""
    text = f"Managed job {job.id}{name}: {job.status}, ${job.cost:.2f}." + f" {job.note}" * bool(job.note)
    shown = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = json.dumps({"version": 1, "text": shown, "job": job._asdict()}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", "User-Agent": "skyiac"})
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_SECONDS).close()
    except urllib.error.HTTPError as error:
        raise SkyiacError(f"The webhook answered with HTTP {error.code}.") from None
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise SkyiacError(f"The webhook cannot be reached ({type(cause).__name__}).") from None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """One would be followed with a GET, and the message lost."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None
