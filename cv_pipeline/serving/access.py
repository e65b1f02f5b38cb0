"""Who may use the server."""

import ipaddress
import secrets
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException


def _names_this_machine(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return "@" not in host and (name == "localhost" or ipaddress.ip_address(name).is_loopback)
    return False


@dataclass(frozen=True)
class Access:
    is_loopback: bool
    token: str | None

    def refuse_foreign(self, headers: Headers) -> None:
        """Any site that the user visits can reach loopback through their browser, also under a name of its own."""
        if not self.is_loopback:
            return
        if not _names_this_machine(host := headers.get("host", "")):
            raise HTTPException(403, "The Host header must name this machine, as localhost or 127.0.0.1 does.")
        if headers.get("origin") not in (None, f"http://{host}"):
            raise HTTPException(403, "The Origin header names another site.")

    def admits(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        return self.token is None or (
            scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self.token.encode())
        )
