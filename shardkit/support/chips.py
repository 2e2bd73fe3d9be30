"""The TPU chips of this host, from the file system alone."""

import contextlib
import glob
import os
from dataclasses import dataclass
from pathlib import Path

_GOOGLE = "0x1ae0"  # which also makes network cards and disks
_GENERATIONS = {
    "0x0027": "v2 or v3",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "tpu7x",
}


@dataclass(frozen=True)
class Chips:
    """`generation` is None if only device `nodes` were found, as in some containers."""

    count: int
    generation: str | None = None
    nodes: tuple[str, ...] = ()

    def __str__(self) -> str:
        kind = f"TPU {self.generation}" if self.generation else "TPU"
        return f"{self.count or 'no'} {kind} chip{'' if self.count == 1 else 's'}"


def find_chips() -> Chips:
    generations, nodes = [], glob.glob("/dev/accel[0-9]*")
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with contextlib.suppress(OSError):
            vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
            if vendor == _GOOGLE and model in _GENERATIONS:
                generations.append(_GENERATIONS[model])
                # From v5e on. Other devices use VFIO too, so its nodes alone prove nothing.
                nodes.append(f"/dev/vfio/{Path(os.readlink(device / 'iommu_group')).name}")
    count = len(generations) or len(nodes)
    return Chips(count, generations[0] if generations else None, tuple(sorted(nodes)))
