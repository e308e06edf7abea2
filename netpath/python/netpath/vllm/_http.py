# SPDX-License-Identifier: MIT
"""A server's routes for weight updates.

vLLM's own client would need vLLM on the trainer, cannot pause, and hides why a request has failed.
"""

from __future__ import annotations

import errno
import http.client
import json
import threading
import urllib.error
import urllib.request
from concurrent.futures import Future, wait

from .._errors import PeerLostError, invalid, text
from ..weights import RefusedError

_PROBE_EVERY = 1
_PROBE_SECONDS = 10


class HttpClient:
    def __init__(self, url: str, timeout: float) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        self._timeout = timeout
        if not self._url.lower().startswith(("http://", "https://")):
            raise invalid(f"{url!r} is no URL of a server; write it as 'http://host:port'")

    def init_weight_transfer_engine(self, init_info: dict[str, object]) -> None:
        self.post("init_weight_transfer_engine", init_info=init_info)

    def start_weight_update(self) -> None:
        self.post("start_weight_update")

    def update_weights(self, update_info: dict[str, object]) -> None:
        self.post("update_weights", update_info=update_info)

    def finish_weight_update(self, weight_version: str | None = None) -> None:
        self.post("finish_weight_update", weight_version=weight_version)

    def post(self, route: str, **body: object) -> None:
        """A step can take minutes, but only for as long as the server answers at all."""
        answer: Future[None] = Future()

        def ask() -> None:
            try:
                self._request(route, json.dumps(body).encode(), self._timeout)
            except Exception as error:
                answer.set_exception(error)
            else:
                answer.set_result(None)

        threading.Thread(target=ask, daemon=True).start()
        while not wait([answer], _PROBE_EVERY).done:
            try:
                self._request("health", None, _PROBE_SECONDS)
            except PeerLostError:
                if not answer.done():
                    raise
        answer.result()

    def _request(self, route: str, body: bytes | None, timeout: float) -> None:
        headers = {"Content-Type": "application/json"}
        try:
            request = urllib.request.Request(f"{self._url}/{route}", body, headers)
            urllib.request.urlopen(request, timeout=timeout).close()
        except urllib.error.HTTPError as error:
            with error:
                why = text(error.read(2000))
            if error.code == 404:
                why = "there is no such route; start the server with VLLM_SERVER_DEV_MODE=1"
            raise RefusedError(errno.ECANCELED, f"/{route} has failed: {why}") from None
        except (OSError, http.client.HTTPException) as error:
            why = str(getattr(error, "reason", error))
            raise PeerLostError(errno.ECONNRESET, f"no answer to /{route}: {why}") from None
