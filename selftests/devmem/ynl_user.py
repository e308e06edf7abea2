# SPDX-License-Identifier: MIT
"""Programs that use what ynl/bind.py holds, for ynl.sh:

receive HOST PORT ID MEMORY   print the first fragment of one connection
send HOST PORT ID LENGTH      send the start of a TX binding
lend SCRIPT ARG...            run SCRIPT with a 4 MiB dma-buf as --fd
"""

import os
import runpy
import socket
import struct
import sys

SO_ZEROCOPY = 60
SCM_DEVMEM_DMABUF = 79
MSG_SOCK_DEVMEM = 0x2000000
MSG_ZEROCOPY = 0x4000000


def receive(host: str, port: str, binding: str, memory: str) -> None:
    listener = socket.create_server((host, int(port)))
    print(f"listening on {host}:{port}", file=sys.stderr, flush=True)
    connection, _ = listener.accept()
    _, messages, _, _ = connection.recvmsg(4096, 4096, MSG_SOCK_DEVMEM)
    _, kind, data = messages[0]
    offset, length, _, landed_in, _ = struct.unpack("QIIII", data)
    assert (kind, landed_in) == (SCM_DEVMEM_DMABUF, int(binding)), (kind, landed_in)
    os.write(1, os.pread(os.open(memory, os.O_RDONLY), length, offset))


def send(host: str, port: str, binding: str, length: str) -> None:
    import ctypes

    connection = socket.create_connection((host, int(port)))
    connection.setsockopt(socket.SOL_SOCKET, SO_ZEROCOPY, 1)
    # The address of the buffer is taken as an offset into the dma-buf.
    start = (ctypes.c_char * int(length)).from_address(0)
    control = (socket.SOL_SOCKET, SCM_DEVMEM_DMABUF, struct.pack("I", int(binding)))
    assert connection.sendmsg([start], [control], MSG_ZEROCOPY) == int(length)
    connection.recv(1)


def lend(script: str, *arguments: str) -> None:
    sys.path.insert(0, os.path.dirname(script))
    from common import udmabuf

    dmabuf, _ = udmabuf.create(4 << 20, huge=False)
    sys.argv = [script, *arguments, "--fd", str(dmabuf)]
    runpy.run_path(script, run_name="__main__")


socket.setdefaulttimeout(20)
{"receive": receive, "send": send, "lend": lend}[sys.argv[1]](*sys.argv[2:])
