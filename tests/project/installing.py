"""Clean environments, made from the packages that `make test` left in uv's cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
_UNSET = ("PYTHONPATH", "VIRTUAL_ENV", "CC")


def environment(folder, *, compiler=True, **variables):
    """It has a kernel cache of its own. Without `compiler`, its PATH is an empty folder."""
    values = {name: value for name, value in os.environ.items() if name not in _UNSET}
    values |= {"UV_OFFLINE": "1", "UV_CACHE_DIR": _output(UV, "cache", "dir")}
    values["XDG_CACHE_HOME"] = str(folder / "cache")
    if not compiler:
        values["PATH"] = str(folder / "no-programs")
    return values | variables


def run(*command, cwd, **options):
    variables = environment(cwd, **options)
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(folder, *requirements, **options):
    """Install into the environment `clean` of a folder, and return the folder of its programs."""
    run(UV, "venv", "--allow-existing", "--python", sys.executable, "clean", cwd=folder)
    command = [
        UV,
        "pip",
        "install",
        "--python",
        "clean",
        "--constraint",
        ROOT / "requirements.lock",
    ]
    run(*command, *requirements, cwd=folder, **options)
    return folder / "clean/bin"


def copy_checkout(folder):
    """What a fresh clone of the working tree would need to be installed."""
    ignore = shutil.ignore_patterns("__pycache__", "*.so", ".*")
    for name in ("shardkit", "pipelines", "loaders"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignore)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def quick_compiler(folder):
    """A `CC` that does not optimise, for tests of where a library goes and not of what it does."""
    script = folder / "quick-cc"
    script.write_text('#!/bin/sh\nexec cc "$@" -O0\n')
    script.chmod(0o755)
    return str(script)


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
