"""Compiling the kernel. `setup.py` runs this file too, so it imports only the standard library."""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).with_name("c")
ZIG = "ziglang>=0.14"  # a C compiler that pip can install, and that builds for other platforms too
LIBRARY_PATTERN = "libshardkit-*.so"
# Contraction is off because a fused multiply-add rounds differently, and only some CPUs have one.
FLAGS = ("-std=c11", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-O3", "-ffp-contract=off")
_SHARED = ("-shared", "-fPIC", "-fvisibility=hidden")
_ZIG_TARGETS = {
    "linux-x86_64": "x86_64-linux-gnu.2.28",
    "linux-aarch64": "aarch64-linux-gnu.2.28",
    "darwin-x86_64": "x86_64-macos",
    "darwin-arm64": "aarch64-macos",
}

Command = list[str]


class CompileError(Exception):
    """There is no compiler, or each one failed."""


def this_platform() -> str:
    """Such as "linux-x86_64"."""
    return f"{sys.platform}-{platform.machine()}"


def source_digest() -> str:
    """A hash of the sources and of the flags that they are compiled with."""
    digest = hashlib.sha256(repr(FLAGS).encode())
    for path in sorted(SOURCES.glob("[!.]*.[ch]")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def library_name(target: str) -> str:
    """It holds `source_digest`, so that a library of other sources is never found."""
    return LIBRARY_PATTERN.replace("*", f"{target}-{source_digest()}")


def has_system_compiler() -> bool:
    """Whether one works. A `cc` may lack its headers, or only offer to install a real one."""
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "trial.c")
        trial.write_text("#include <stdlib.h>\nvoid *trial(void) { return malloc(1); }\n")
        arguments = [*FLAGS, *_SHARED, str(trial), "-o", str(trial.with_suffix(".so"))]
        return any(_run([*cc, *arguments], scratch) is None for cc in _system_compilers())


def compile_library(folder: Path, target: str, *, flags: Sequence[str] = ()) -> Path:
    """Build the library for a platform into a folder, where it appears whole or not at all."""
    compilers = _system_compilers() if target == this_platform() else []
    if importlib.util.find_spec("ziglang"):
        compilers.append(_zig(target))
    library, failures = folder / library_name(target), []
    sources = sorted(map(str, SOURCES.glob("[!.]*.c")))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".compiling-") as scratch:
        made = os.path.join(scratch, library.name)
        for compiler in compilers:
            failure = _run([*compiler, *FLAGS, *_SHARED, *flags, *sources, "-o", made], scratch)
            if failure is None:
                os.replace(made, library)
                return library
            failures.append(f"{shlex.join(compiler)} failed: {failure}")
    raise CompileError("\n".join(failures) or f"No C compiler for {target} was found.")


def delete_others(library: Path) -> None:
    """Remove the libraries beside it that were built for its platform from other sources."""
    for other in library.parent.glob(f"{library.name.rpartition('-')[0]}-*.so"):
        if other != library:
            other.unlink(missing_ok=True)


def _system_compilers() -> list[Command]:
    commands = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    return [command for command in commands if command and shutil.which(command[0])]


def _zig(target: str) -> Command:
    # Left to itself, Zig would use every instruction that this CPU has. Its baseline turns CRC32
    # off even in functions that ask for SSE 4.2; allowed, it appears only where the C names it.
    cpu = "baseline+crc32" if target.endswith("x86_64") else "baseline"
    triple = _ZIG_TARGETS.get(target, "native")
    # Building Zig's runtime library would take most of the time, and the kernel calls none of it.
    options = ["-target", triple, f"-mcpu={cpu}", "-g0", "-rtlib=none"]
    if target.startswith("linux"):
        options.append("-Wl,-z,defs")  # if it ever does, fail here and not on a worker
    return [sys.executable, "-m", "ziglang", "cc", *options]


def _run(command: Command, scratch: str) -> str | None:
    """What went wrong, if anything did."""
    environment = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=environment
        )
    except OSError as error:
        return str(error)
    return (done.stderr.strip() or f"status {done.returncode}") if done.returncode else None
