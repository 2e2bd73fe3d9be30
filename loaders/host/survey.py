"""What this host has. It imports no framework: that takes seconds, and may claim the TPU."""

import contextlib
import ctypes.util
import glob
import importlib.metadata
import os
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shardkit.support.chips import Chips, find_chips
from shardkit.support.missing import installed

_PACKAGES = (
    *("torch", "torch-xla", "jax", "jaxlib", "libtpu", "libtpu-nightly"),
    *("tensorflow", "tensorflow-cpu", "tensorflow-tpu"),
)
_VARIABLES = ("PJRT_DEVICE", "JAX_PLATFORMS", "TPU_PROCESS_ADDRESSES")


@dataclass(frozen=True, kw_only=True)
class Host:
    """The chips and packages of one machine.

    Attributes:
        versions: Of the frameworks and of libtpu, where they are installed.
        libtpu_wanted: The libtpu that a package asks for, which may end in "*".
        has_own_libtpu: Whether TPU_LIBRARY_PATH names a file, which then takes the package's place.
        holders: The name of each other process that has a chip open, by process id.
        variables: Those of the environment that choose or break devices.
    """

    chips: Chips
    versions: Mapping[str, str] = field(default_factory=dict)
    libtpu_wanted: Mapping[str, str] = field(default_factory=dict)
    has_own_libtpu: bool = False
    has_libpython: bool = True
    holders: Mapping[int, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)


def survey() -> Host:
    chips = find_chips()
    versions = {name: version for name in _PACKAGES if (version := installed(name))}
    return Host(
        chips=chips,
        versions=versions,
        libtpu_wanted={name: wanted for name in versions if (wanted := _libtpu_wanted(name))},
        has_own_libtpu=os.path.isfile(os.environ.get("TPU_LIBRARY_PATH", "")),
        has_libpython="torch-xla" not in versions or _has_libpython(),
        holders=_holders(chips.nodes) if chips.nodes else {},
        variables={name: os.environ[name] for name in _VARIABLES if os.environ.get(name)},
    )


def _libtpu_wanted(package: str) -> str | None:
    pins = (
        re.match(r"libtpu *== *([\w.*]+)", r) for r in importlib.metadata.requires(package) or ()
    )
    return next((pin[1] for pin in pins if pin), None)


def _has_libpython() -> bool:
    name = "python{}.{}".format(*sys.version_info)
    with contextlib.suppress(OSError):
        if f"/lib{name}.so" in Path("/proc/self/maps").read_text(errors="replace"):
            return True
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return any(Path(folder, f"lib{name}.so.1.0").exists() for folder in folders) or bool(
        ctypes.util.find_library(name)
    )


def _holders(nodes: Collection[str]) -> dict[int, str]:
    """Only root sees the files of other users' processes."""
    found = {}
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) in nodes and (number := int(link.split("/")[2])) != os.getpid():
                found[number] = Path(f"/proc/{number}/comm").read_text(errors="replace").strip()
    return found
