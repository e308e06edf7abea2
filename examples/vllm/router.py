#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Send each completion request to a prefiller, and then to a decoder, taking them in turn.

Nothing here is specific to netpath: this is the flow of routers for vLLM's NIXL connector.
"""

import argparse
import asyncio
import itertools
import logging
import signal
from typing import Any

import aiohttp
from aiohttp import web

FAILURES = (aiohttp.ClientError, asyncio.TimeoutError)
PREFILL_ONLY = {
    "max_tokens": 1,
    "stream": False,
    "kv_transfer_params": {"do_remote_decode": True, "do_remote_prefill": False},
}
DECODER_ONLY = ("max_completion_tokens", "min_tokens", "n", "stream_options")


class Router:
    def __init__(self, session: Any, prefillers: list[str], decoders: list[str]) -> None:
        self.session = session
        self.prefillers = itertools.cycle(prefillers)
        self.decoders = itertools.cycle(decoders)

    async def prefill(self, path: str, body: dict[str, Any], headers: dict[str, str]) -> Any:
        """Returns the kv_transfer_params, or None, with which the decoder does all the work."""
        prompt = body.get("prompt")
        if isinstance(prompt, list) and len(prompt) > 1 and not isinstance(prompt[0], int):
            return None  # an answer has params for only the first of several prompts
        url = next(self.prefillers) + path
        body = {name: value for name, value in body.items() if name not in DECODER_ONLY}
        try:
            async with self.session.post(url, json=body | PREFILL_ONLY, headers=headers) as answer:
                answer.raise_for_status()
                return (await answer.json()).get("kv_transfer_params")
        except FAILURES as error:
            logging.warning("no prefill from %s: %r", url, error)
            return None

    async def handle(self, request: Any) -> Any:
        try:
            body = {**await request.json()}
        except (TypeError, ValueError):
            raise web.HTTPBadRequest(text="the body must be a JSON object") from None
        headers = {
            name: request.headers[name] for name in ["Authorization"] if name in request.headers
        }
        body["kv_transfer_params"] = await self.prefill(request.path, body, headers)
        url = next(self.decoders) + request.path
        try:
            answer = await self.session.post(url, json=body, headers=headers)
        except FAILURES as error:
            raise web.HTTPBadGateway(text=f"no answer from {url}: {error!r}") from None
        async with answer:
            response = web.StreamResponse(status=answer.status)
            response.content_type = answer.content_type
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response


async def serve(options: argparse.Namespace) -> None:
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=options.timeout),
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
    ) as session:
        router = Router(session, options.prefill, options.decode)
        app = web.Application(client_max_size=64 << 20)
        for path in ("/v1/completions", "/v1/chat/completions"):
            app.router.add_post(path, router.handle)
        # A client that leaves takes its request at the servers with it.
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, options.host, options.port).start()
        # As a container's first process, it would otherwise ignore the signal.
        stopped = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        await stopped.wait()
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefill", nargs="+", required=True, metavar="URL")
    parser.add_argument("--decode", nargs="+", required=True, metavar="URL")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--timeout", type=float, default=600, help="seconds of a server's silence")
    asyncio.run(serve(parser.parse_args()))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
