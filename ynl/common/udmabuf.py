# SPDX-License-Identifier: MIT
"""Host memory as a dma-buf."""

import errno
import fcntl
import mmap
import os
import struct

from common.cli import Failure

HUGE_PAGE = 2 << 20
UDMABUF_CREATE = 0x40187542
UDMABUF_FLAGS_CLOEXEC = 1


def export(memfd: int, size: int, fix: str) -> int:
    try:
        device = os.open("/dev/udmabuf", os.O_RDWR)
    except OSError as error:
        fix = "join its group" if error.errno == errno.EACCES else "build with CONFIG_UDMABUF"
        raise Failure(f"cannot open /dev/udmabuf: {error.strerror}; {fix}, or use --fd") from None
    try:
        # Mapping first reserves huge pages, or fails cleanly if there are too few.
        mmap.mmap(memfd, size).close()
        request = struct.pack("IIQQ", memfd, UDMABUF_FLAGS_CLOEXEC, 0, size)
        # Only with a mutable argument does ioctl() return the call's result.
        return int(fcntl.ioctl(device, UDMABUF_CREATE, bytearray(request)))
    except OSError as error:
        if error.errno == errno.EINVAL:
            fix = "raise /sys/module/udmabuf/parameters/size_limit_mb"
        raise Failure(f"cannot make a udmabuf of {size} bytes: {error.strerror}; {fix}") from None
    finally:
        os.close(device)


def create(size: int, huge: bool) -> tuple[int, int]:
    """Return a dma-buf of at least `size` bytes, and the memfd that holds them."""
    size += -size % (HUGE_PAGE if huge else mmap.PAGESIZE)
    fix = f"add {size // HUGE_PAGE} to the sysctl vm.nr_hugepages" if huge else "use less"
    # The kernel would pin page after page until it ran out.
    if size >= os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE:
        raise Failure(f"{size} bytes are more than this host has; use a smaller --size")
    flags = os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING
    if huge:
        flags |= os.MFD_HUGETLB | os.MFD_HUGE_2MB
    memfd = os.memfd_create("netpath", flags)
    os.ftruncate(memfd, size)
    fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    return export(memfd, size, fix), memfd
