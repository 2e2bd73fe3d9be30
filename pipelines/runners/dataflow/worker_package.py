"""The running installation of shardkit, repacked as a wheel for workers.

An installed wheel has no `setup.py` to build from, and a checkout may hold edits that no release
has. Packing the imported files serves both, and needs neither pip nor a network.

The wheel holds the kernel compiled for the job's machine type. It is tagged for any platform,
because a worker of another kind compiles the kernel from the sources beside it.
"""

import base64
import functools
import hashlib
import importlib.util
import re
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from shardkit import __version__
from shardkit.errors import MissingDependencyError
from shardkit.images.convert import CODECS
from shardkit.kernel import compiler, library
from shardkit.support.packages import declared_requirements, installed

# Another version of any of these could change a shard's bytes, or fail to run the job.
_PINNED = (*map(canonicalize_name, CODECS), "apache-beam", "imagecodecs", "numpy", "pydicom")
_PACKAGES = ("shardkit", "shardkit.pipelines", "shardkit.loaders")
_SUFFIXES = (".py", ".typed", ".html", ".css", ".jinja", ".c", ".h")
# Compute Engine marks an Arm series with an "a" after its generation, except for A4X.
_ARM_MACHINE_TYPE = r"([a-z]\d+a|a4x)-"


def worker_platform(machine_type: str | None) -> str:
    """The platform of a Compute Engine machine type. With none, the job runs on x86-64.

    >>> worker_platform("c4a-standard-8"), worker_platform("a2-highgpu-1g")
    ('linux-aarch64', 'linux-x86_64')
    """
    return "linux-aarch64" if re.match(_ARM_MACHINE_TYPE, machine_type or "") else "linux-x86_64"


def worker_requirements(extras: Collection[str] = ()) -> list[str]:
    """What a worker installs: the base and these extras, with this machine's codec versions."""
    if not (declared := declared_requirements("shardkit")):
        raise MissingDependencyError(
            "shardkit is imported from a folder but not installed, so what workers need is "
            "unknown. Run `pip install -e .` in the checkout."
        )
    needed = []
    for requirement in map(Requirement, declared):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in extras):
            needed.append(_pinned(requirement))
    return needed


def write_wheel(folder: Path, platform: str, extras: Collection[str] = ()) -> Path:
    """Write the wheel for workers of a platform into a folder and return its path."""
    info = f"shardkit-{__version__}.dist-info"
    requirements = worker_requirements(extras)
    requires = "".join(f"Requires-Dist: {line}\n" for line in requirements)
    metadata = f"Metadata-Version: 2.1\nName: shardkit\nVersion: {__version__}\n{requires}"
    wheel = "Wheel-Version: 1.0\nGenerator: shardkit\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files = {name: path.read_bytes() for name, path in _source_files()}
    files[f"shardkit/kernel/{compiler.library_name(platform)}"] = kernel_for_workers(platform)
    files |= {f"{info}/METADATA": metadata.encode(), f"{info}/WHEEL": wheel.encode()}
    contents = "".join(_record_line(name, data) for name, data in files.items())
    files[f"{info}/RECORD"] = f"{contents}{info}/RECORD,,\n".encode()

    path = folder / f"shardkit-{__version__}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def kernel_for_workers(platform: str) -> bytes:
    """The kernel for the workers' platform. Raises `MissingDependencyError` without a compiler."""
    return _kernel(compiler.this_platform(), platform, compiler.library_name(platform))


@functools.cache
def _kernel(launcher_platform: str, platform: str, name: str) -> bytes:
    if launcher_platform == platform:
        path = library.load().path
        if path.name == name and path.exists():  # the C may have been edited since it was loaded
            return path.read_bytes()
    with tempfile.TemporaryDirectory(prefix="shardkit-") as folder:
        return library.compile_for(platform, Path(folder)).read_bytes()


def _pinned(requirement: Requirement) -> str:
    version = installed(requirement.name)  # None after an install without dependencies
    if version and canonicalize_name(requirement.name).startswith(_PINNED):
        # `public` drops a vendor's "+suffix", which no package index would have.
        return f"{requirement.name}=={Version(version).public}"
    return str(requirement)


def _source_files() -> list[tuple[str, Path]]:
    """The files to pack, by name in the wheel. In a checkout the packages lie side by side."""
    found = {}
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec is not None
        folder = Path(str(spec.origin)).parent
        for path in folder.rglob("*"):
            parts = path.relative_to(folder).parts
            if path.suffix in _SUFFIXES and not any(part.startswith(".") for part in parts):
                found["/".join((*package.split("."), *parts))] = path
    return sorted(found.items())


def _record_line(name: str, data: bytes) -> str:
    """A file's line in the wheel's list of its contents, RECORD."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"
