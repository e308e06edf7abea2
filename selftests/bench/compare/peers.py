# SPDX-License-Identifier: MIT
"""Install the peers in a folder. Where that fails, NAME.missing there says why."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

VERSIONS = {"NIXL": "1.5.2", "Mooncake": "0.3.13.post1", "ucx_perftest": "1.22.0"}
_DEBIAN = "selftests/vm/install-packages"


def home(folder: Path, name: str) -> Path:
    return folder / f"{name}-{VERSIONS[name]}"


def why_missing(folder: Path, name: str) -> str | None:
    # "NIXL on netpath" needs NIXL.
    note = folder / f"{name.partition(' on ')[0]}.missing"
    return note.read_text() if note.exists() else None


def _steps(folder: Path, name: str) -> list[list[str | Path]]:
    if name == "iperf3":
        return [[_DEBIAN, "iperf3"]]
    target, version = home(folder, name), VERSIONS[name]
    if name == "ucx_perftest":
        conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), "micromamba")
        channel = ["--override-channels", "-c", "conda-forge"]
        return [[conda, "create", "-qy", "-p", target, *channel, f"ucx={version}"]]
    # Their requirements, PyTorch above all, are for parts that are not used here.
    pip: list[str | Path] = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-qU",
        "--no-deps",
        "-t",
        target,
    ]
    if name == "NIXL":
        return [[*pip, f"nixl=={version}", f"nixl-cu13=={version}"]]
    wheel = f"mooncake-transfer-engine-non-cuda=={version}"
    return [[_DEBIAN, "libibverbs1", "libcurl4"], [*pip, wheel]]


def _install(folder: Path, name: str) -> str | None:
    """Returns the reason for a failure."""
    for step in _steps(folder, name):
        if step[0] != _DEBIAN and (home(folder, name) / "complete").exists():
            return None
        try:
            result = subprocess.run(step, capture_output=True, text=True, timeout=1200)
        except FileNotFoundError:
            return f"it is installed with {step[0]}, which is not on PATH"
        except subprocess.TimeoutExpired:
            return "installing it took over 20 minutes"
        if result.returncode:
            last_line = result.stderr.strip().rpartition("\n")[2]
            return f"installing it failed: {last_line}"
    if name in VERSIONS:
        (home(folder, name) / "complete").touch()
    return None


def use(folder: Path) -> None:
    """For this process's children."""
    sys.path += [str(home(folder, name)) for name in ("NIXL", "Mooncake")]
    sys.path += map(str, Path(os.environ["TORCH_VENV"]).glob("lib/*/site-packages"))
    os.environ["PATH"] = f"{home(folder, 'ucx_perftest')}/bin:{os.environ['PATH']}"


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*VERSIONS, "iperf3"):
        note = folder / f"{name}.missing"
        note.unlink(missing_ok=True)
        if reason := _install(folder, name):
            note.write_text(reason)


if __name__ == "__main__":
    main()
