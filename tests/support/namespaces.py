"""Runs a command with no network but loopback, and optionally with faked TPU chips.

libtpu and torch_xla ask the cloud's metadata service, which no audit hook of ours would see.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

_SET_FLAGS, _UP = 0x8914, 1
_NODES = ("null", "zero", "random", "urandom")


def sealed(*command, chips="", network=False):
    """The command to run. `chips` is "nodes" for /dev/accel0 to 3, or "pci" for four v5e chips."""
    unshare = ["unshare", "--map-root-user", "--mount", *([] if network else ["--net"])]
    return [*unshare, sys.executable, "-I", __file__, chips, str(int(network)), *map(str, command)]


def run_sealed(*command, chips="", **options):
    return subprocess.run(sealed(*command, chips=chips), capture_output=True, text=True, **options)


def _mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *map(str, arguments)], check=True)


def _replace_dev(names):
    with tempfile.TemporaryDirectory() as scratch:
        _mount("-t", "tmpfs", "none", scratch)
        for name in (*_NODES, *names):
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).touch()
        for name in _NODES:
            _mount("--bind", f"/dev/{name}", Path(scratch, name))
        Path(scratch, "shm").mkdir()
        Path(scratch, "fd").symlink_to("/proc/self/fd")
        _mount("--move", scratch, "/dev")


def _replace_pci():
    _mount("-t", "tmpfs", "none", "/sys/bus")
    for number, model in enumerate([*["0x0063"] * 4, "0x0042"]):  # the last is a network card
        (device := Path(f"/sys/bus/pci/devices/0000:00:0{number}.0")).mkdir(parents=True)
        (device / "vendor").write_text("0x1ae0\n")
        (device / "device").write_text(f"{model}\n")
        (device / "iommu_group").symlink_to(f"../../kernel/iommu_groups/{number}")
    os.environ.update(TPU_SKIP_MDS_QUERY="1", TPU_ACCELERATOR_TYPE="v5litepod-4")


if __name__ == "__main__":
    chips, network, *command = sys.argv[1:]
    if network == "0":
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    if chips == "nodes":
        _replace_dev([f"accel{number}" for number in range(4)])
    elif chips == "pci":
        _replace_dev([f"vfio/{number}" for number in range(5)])
        _replace_pci()
    os.execvp(command[0], command)
