"""Programs that hold the kernel, compiled for any CPU and run under QEMU."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from shardkit.errors import MissingDependencyError
from shardkit.kernel import compiler

_CPUS = {"aarch64": "baseline", "x86_64": "baseline+crc32"}  # as for the library


def program_for(
    machine: str, sources: Sequence[Path], folder: Path, *, flags: Sequence[str] = ()
) -> list[str]:
    """Compile these files and the kernel into `folder`, and return the command that runs them."""
    if not (qemu := shutil.which(f"qemu-{machine}")):
        raise MissingDependencyError(f"qemu-{machine} is missing: sudo apt-get install qemu-user")
    program = str(folder / f"program-{machine}")
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-musl", "-g"]
    options = [f"-mcpu={_CPUS[machine]}", *compiler.FLAGS, *flags, f"-I{compiler.SOURCES}"]
    files = [*sorted(compiler.SOURCES.glob("*.c")), *sources]
    subprocess.run([*zig, *options, *map(str, files), "-o", program], check=True)
    return [qemu, "-cpu", "max", program]
