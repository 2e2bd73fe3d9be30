"""What would keep a framework from a host's TPU, and what to do about it. Pure."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from shardkit.support.missing import (
    TPU_TENSORFLOW,
    libpython_advice,
    pip_install,
    series,
    xla_requirements,
)

from .survey import Host

Framework = Literal["torch_xla", "jax", "tensorflow"]

PACKAGES: dict[Framework, tuple[str, ...]] = {
    "torch_xla": ("torch-xla",),
    "jax": ("jax",),
    "tensorflow": ("tensorflow-tpu", "tensorflow", "tensorflow-cpu"),
}


class Problem(NamedTuple):
    """A fatal one stops the framework, or leaves it on the CPU beside a TPU."""

    text: str
    is_fatal: bool = True


def problems_of(host: Host, framework: Framework) -> list[Problem]:
    """Those of one framework, and then those that any would have."""
    own = {"torch_xla": _torch_xla, "jax": _jax, "tensorflow": _tensorflow}[framework]
    return [*own(host), *_holders(host)]


def review(host: Host) -> list[Problem]:
    """Those of every framework that is installed. One that can drive the TPU is enough."""
    found = [
        problems_of(host, framework)
        for framework, packages in PACKAGES.items()
        if host.versions.keys() & packages
    ]
    if host.chips.count and not found:
        xla = pip_install(*xla_requirements(host.versions.get("torch"), None, tpu=True))
        text = f"No framework is installed, with libtpu, to drive the TPU. For PyTorch, run: {xla}"
        return [Problem(text), *_holders(host)]
    is_stuck = bool(host.chips.count) and all(any(p.is_fatal for p in own) for own in found)
    return list(
        dict.fromkeys(Problem(p.text, p.is_fatal and is_stuck) for own in found for p in own)
    )


def _torch_xla(host: Host) -> Iterator[Problem]:
    torch, xla = host.versions.get("torch"), host.versions.get("torch-xla")
    own = series(xla)
    remedy = pip_install(*xla_requirements(torch, xla, tpu=bool(host.chips.count)))
    if xla and series(torch) != own:
        found = f"torch is {torch}" if torch else "torch is not installed"
        yield Problem(f"torch_xla {xla} works only with torch {own}, but {found}. Run: {remedy}")
    if not host.has_libpython:
        yield Problem(libpython_advice())
    if not host.chips.count:
        return
    libtpu = host.libtpu_wanted.get("torch-xla")
    yield from _libtpu(host, "torch-xla", pip_install(f"libtpu=={libtpu}.*") if libtpu else remedy)
    if (device := host.variables.get("PJRT_DEVICE", "TPU")).partition("_")[0] != "TPU":
        yield Problem(
            f"PJRT_DEVICE is {device}, so torch_xla would not use the TPU. Set it to TPU."
        )
    if host.variables.get("TPU_PROCESS_ADDRESSES") == "local":
        yield Problem(
            "TPU_PROCESS_ADDRESSES is local, as Kaggle sets it, which breaks torch_xla.launch. Use "
            "SPMD, or remove it and CLOUD_TPU_TASK_ID from os.environ before launching.",
            is_fatal=False,
        )


def _jax(host: Host) -> Iterator[Problem]:
    jax, jaxlib = host.versions.get("jax"), host.versions.get("jaxlib")
    name = "jax[tpu]" if host.chips.count else "jax"
    remedy = pip_install(f"{name}=={jax}" if jax else name)
    if jax and series(jaxlib) != series(jax):
        yield Problem(f"jax is {jax}, but jaxlib is {jaxlib or 'not installed'}. Run: {remedy}")
    if not host.chips.count:
        return
    yield from _libtpu(host, "jax", remedy)
    if not (platforms := host.variables.get("JAX_PLATFORMS", "tpu")).lower().startswith("tpu"):
        yield Problem(f"JAX_PLATFORMS is {platforms}, so JAX would not use the TPU. Unset it.")


def _tensorflow(host: Host) -> Iterator[Problem]:
    if not host.chips.count:
        return
    remedy = pip_install(TPU_TENSORFLOW)
    if "tensorflow-tpu" in host.versions:
        yield from _libtpu(host, "tensorflow-tpu", remedy)
    elif not ("tensorflow" in host.versions and host.has_own_libtpu):  # as in Google's own images
        yield Problem(
            "Only tensorflow-tpu, with libtpu, drives a TPU; this TensorFlow would train on the "
            f"CPU. Uninstall it, and run: {remedy}"
        )


def _libtpu(host: Host, package: str, remedy: str) -> Iterator[Problem]:
    if host.has_own_libtpu or "libtpu-nightly" in host.versions:
        return
    found, wanted = host.versions.get("libtpu"), host.libtpu_wanted.get(package)
    if not found:
        yield Problem(
            f"libtpu is not installed, so {package} would train on the CPU. Run: {remedy}"
        )
    elif wanted and not f"{found}.".startswith(f"{wanted.removesuffix('.*')}."):
        yield Problem(
            f"{package} {host.versions[package]} is made for libtpu {wanted}, not {found}. If it "
            f"fails to start, run: {remedy}",
            is_fatal=False,
        )


def _holders(host: Host) -> Iterator[Problem]:
    if host.holders:
        named = ", ".join(f"{number} ({name})" for number, name in sorted(host.holders.items()))
        yield Problem(
            f"The TPU is held by process {named}, and only one program can use it. Wait for that, "
            f"restart its notebook, or run: kill {' '.join(map(str, sorted(host.holders)))}"
        )
