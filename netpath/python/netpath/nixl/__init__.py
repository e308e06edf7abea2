# SPDX-License-Identifier: MIT
"""The NIXL back end ``NETPATH``. ``python -m netpath.nixl`` prints :func:`plugin_dir`."""

import contextlib
import hashlib
import importlib
import os
from pathlib import Path

from .._errors import invalid

__all__ = ["plugin_dir"]

_PLUGIN = Path(__file__).resolve().with_name("libplugin_NETPATH.so")
_PLUGINS = Path("lib", "plugins")
# In a directory of ours, a link to the NIXL_PLUGIN_DIR that it was made from, if there was one.
_CHOSEN = Path("chosen")


def plugin_dir() -> str:
    """Return a directory for ``NIXL_PLUGIN_DIR`` that has NIXL's own plug-ins and netpath's.

    It consists of links, under ``$XDG_CACHE_HOME/netpath`` or ``~/.cache/netpath``. NIXL's
    plug-ins are those of the installed ``nixl`` package, or of ``NIXL_PLUGIN_DIR`` if that is
    set. NIXL reads the variable once, when it makes its first agent.
    """
    if not _PLUGIN.exists():
        raise invalid(
            "this netpath was built without a C++ compiler, so it has no NIXL plug-in; "
            "install g++ 11 or later, and then install netpath again"
        )
    chosen = _chosen_plugins()
    links = _links(chosen) | {_CHOSEN: chosen} if chosen else _links(_installed_plugins())
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    name = hashlib.sha256(ascii(sorted(links.items())).encode()).hexdigest()[:16]
    root = cache / "netpath" / "nixl" / name
    try:
        (root / _PLUGINS).mkdir(parents=True, exist_ok=True)
        for link, target in links.items():
            # All ranks of a server may ask at once.
            with contextlib.suppress(FileExistsError):
                (root / link).symlink_to(target)
    except OSError as error:
        raise invalid(
            f"cannot create {root}: {error.strerror}; "
            "set XDG_CACHE_HOME to a directory that you can write"
        ) from None
    return str(root / _PLUGINS)


def _chosen_plugins() -> Path | None:
    if not (chosen := os.getenv("NIXL_PLUGIN_DIR")):
        return None
    # One of ours may have been made for another environment's NIXL.
    if Path(chosen).parts[-5:-3] == ("netpath", "nixl"):
        earlier = Path(chosen).parents[1] / _CHOSEN
        return earlier.resolve() if earlier.exists() else None
    if not os.path.isdir(chosen):
        raise invalid(f"NIXL_PLUGIN_DIR is {chosen!r}, which is no directory; unset it")
    return Path(chosen).resolve()


def _installed_plugins() -> Path:
    # Only the package knows which of its CUDA builds it takes.
    try:
        importlib.import_module("nixl")
    except ImportError as error:
        raise invalid(f"cannot import NIXL ({error}); run 'pip install nixl'") from None
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if line.endswith(b"/libnixl.so"):
            return Path(os.fsdecode(line[line.index(b"/") :])).with_name("plugins")
    raise invalid("the nixl package has loaded no libnixl.so; set NIXL_PLUGIN_DIR to its plug-ins")


def _links(plugins: Path) -> dict[Path, Path]:
    """The loader looks for a plug-in's libraries from where its link is, not its file.

    So this mirrors what lies one level above NIXL's plug-ins, and the wheels' libraries two above.
    """
    links = {_PLUGINS / each.name: each for each in [*plugins.glob("*.so"), _PLUGIN]}
    links |= {_PLUGINS.parent / each.name: each for each in plugins.parent.glob("*.so*")}
    bundled = [*plugins.parent.parent.glob("nixl*.libs"), *_PLUGIN.parents[2].glob("netpath.libs")]
    return links | {Path(each.name): each for each in bundled}
