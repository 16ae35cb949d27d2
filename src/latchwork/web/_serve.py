"""The dashboard as a server of its own."""

import ipaddress
import os
import secrets
import socket
from contextlib import suppress

import uvicorn

from latchwork import AsyncClient, Client, LatchworkError
from latchwork.web._app import create_app
from latchwork.web._guard import configured_token


def serve(client: Client | AsyncClient, *, host: str = "127.0.0.1", port: int = 8377, read_only: bool = False) -> None:
    """Print the dashboard's address, and serve it until Ctrl-C or SIGTERM.

    The token is `LATCHWORK_WEB_TOKEN`, which is never printed, or else a random one that is printed in a sign-in link.
    Port 0 is any free port.
    """
    configured = configured_token()
    token = configured or secrets.token_urlsafe(24)
    app = create_app(client, token=token, read_only=read_only)
    with _listen(host, port) as listener:
        bound, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        shown = socket.gethostname() if address.is_unspecified else f"[{host}]" if ":" in host else host
        # A browser sends a fragment to no server, so the token reaches no access log and no referrer.
        sign_in = " (sign in with LATCHWORK_WEB_TOKEN)" if configured else f"#token={token}"
        print(f"Dashboard: http://{shown}:{port}/{sign_in}", flush=True)
        if not address.is_loopback:
            print("Other hosts can reach this port, and it speaks plain HTTP. Put a TLS proxy before it.", flush=True)
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=3
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():
        raise ValueError('host must not be empty; "0.0.0.0" is every interface')
    if not 0 <= port <= 65535:
        raise ValueError(f"port must be from 0 to 65535, not {port}")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise LatchworkError(
            f"the dashboard cannot listen on {host}, port {port}: {reason}; choose another host or port"
        ) from None
