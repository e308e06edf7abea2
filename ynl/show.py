#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""List the queues, page pools or receive bindings of this network namespace."""

import json
import socket

from common import cli
from common.netlink import Family, Message
from common.table import print_table

COLUMNS = {
    "queues": ("interface", "type", "id", "napi", "provider", "binding"),
    "pools": ("interface", "id", "napi", "provider", "binding", "pages", "bytes", "detached"),
    "bindings": ("interface", "id", "queues", "pools", "pages", "bytes"),
}
PROVIDERS = ("dmabuf", "io-uring", "xsk", "lease")


def shared_fields(reply: Message, names: dict[int, str]) -> Message:
    return {
        # A pool outlives its interface while any of its pages is in use.
        "interface": names.get(reply.get("ifindex", 0)),
        "id": reply["id"],
        "napi": reply.get("napi-id"),
        "provider": next((name for name in PROVIDERS if name in reply), None),
        "binding": reply.get("dmabuf"),
    }


def list_queues(netdev: Family) -> list[Message]:
    names = dict(socket.if_nameindex())
    return [
        shared_fields(queue, names) | {"type": queue["type"]}
        for queue in netdev.dump("queue-get", {}, "list queues")
    ]


def list_pools(netdev: Family) -> list[Message]:
    names = dict(socket.if_nameindex())
    return [
        shared_fields(pool, names)
        | {
            "pages": pool.get("inflight", 0),
            "bytes": pool.get("inflight-mem", 0),
            "detached": "detach-time" in pool,
        }
        for pool in netdev.dump("page-pool-get", {}, "list page pools")
    ]


def list_bindings(netdev: Family) -> list[Message]:
    """The kernel has no such list, but queues and pools name their binding."""
    queues, pools = list_queues(netdev), list_pools(netdev)
    bindings = []
    for binding in sorted({row["binding"] for row in queues + pools} - {None}):
        its_queues = [queue for queue in queues if queue["binding"] == binding]
        its_pools = [pool for pool in pools if pool["binding"] == binding]
        bindings.append(
            {
                "interface": (its_queues + its_pools)[0]["interface"],
                "id": binding,
                "queues": [queue["id"] for queue in its_queues],
                "pools": [pool["id"] for pool in its_pools],
                "pages": sum(pool["pages"] for pool in its_pools),
                "bytes": sum(pool["bytes"] for pool in its_pools),
            }
        )
    return bindings


def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("what", choices=COLUMNS)
    parser.add_argument("interface", nargs="?", help="default all")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.add_ksrc()
    args = parser.parse_intermixed_args()
    # An interface can have several names.
    only = args.interface and socket.if_indextoname(cli.ifindex_of(args.interface))

    lister = {"queues": list_queues, "pools": list_pools, "bindings": list_bindings}[args.what]
    rows = lister(Family(args.ksrc, "netdev"))
    rows = [row for row in rows if not only or row["interface"] == only]
    if args.json:
        print(json.dumps(rows))
    else:
        print_table(COLUMNS[args.what], rows)


if __name__ == "__main__":
    cli.run(main)
