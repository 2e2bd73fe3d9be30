"""What is said of a host, from its description alone."""

import math
from importlib import metadata

import pytest

from shardkit.loaders.host.problems import problems_of, review
from shardkit.loaders.host.survey import Host, survey
from shardkit.loaders.host.tpus import find_tpu
from shardkit.support.chips import Chips

XLA = {"torch": "2.9.1+cpu", "torch-xla": "2.9.0+git1"}
JAX = {"jax": "0.6.2", "jaxlib": "0.6.2"}
WANTED = {"torch-xla": "0.0.21", "jax": "0.0.17.*"}


def host(versions, chips=4, **rest):
    return Host(chips=Chips(chips, "v5e"), versions=versions, libtpu_wanted=WANTED, **rest)


@pytest.mark.parametrize(
    ("framework", "described"),
    [
        ("torch_xla", host(XLA, chips=0, variables={"PJRT_DEVICE": "CPU"})),
        ("torch_xla", host(XLA | {"libtpu": "0.0.21.1"}, variables={"PJRT_DEVICE": "TPU"})),
        ("torch_xla", host(XLA, has_own_libtpu=True)),
        ("jax", host(JAX | {"libtpu": "0.0.17"}, variables={"JAX_PLATFORMS": "tpu,cpu"})),
        ("tensorflow", host({"tensorflow-tpu": "2.20.0", "libtpu": "0.0.55"})),
        ("tensorflow", host({"tensorflow": "2.18.0"}, has_own_libtpu=True)),
    ],
)
def test_a_sound_host_has_no_problem(framework, described):
    assert problems_of(described, framework) == []


@pytest.mark.parametrize(
    ("framework", "described", "words", "is_fatal"),
    [
        ("torch_xla", host(XLA), "pip install 'libtpu==0.0.21.*'", True),
        ("torch_xla", host(XLA | {"libtpu": "0.0.2"}), "libtpu 0.0.21, not 0.0.2.", False),
        ("torch_xla", host(XLA, chips=0, has_libpython=False), "apt-get install libpython", True),
        ("torch_xla", host(XLA | {"torch": "2.8.0"}, chips=0), "install 'torch==2.9.*'", True),
        ("torch_xla", host({"torch-xla": "2.8.0"}, chips=0), "install 'torch==2.8.*'", True),
        ("torch_xla", host({"torch": "2.10.0", "torch-xla": "2.1.0"}, 0), "'torch==2.9.*'", True),
        ("jax", host(JAX), "pip install 'jax[tpu]==0.6.2'", True),
        ("jax", host(JAX | {"jaxlib": "0.5.0"}, chips=0), "pip install jax==0.6.2", True),
        ("tensorflow", host({"tensorflow-cpu": "2.20.0"}), "'tensorflow-tpu==2.20.*'", True),
    ],
)
def test_a_faulty_install_is_named_with_its_command(framework, described, words, is_fatal):
    ((text, found),) = problems_of(described, framework)
    assert (words in text, found) == (True, is_fatal), text


@pytest.mark.parametrize(
    ("rest", "words", "is_fatal"),
    [
        ({"variables": {"PJRT_DEVICE": "CPU"}}, "PJRT_DEVICE is CPU", True),
        ({"variables": {"JAX_PLATFORMS": "cpu"}}, "JAX_PLATFORMS is cpu", True),
        ({"variables": {"TPU_PROCESS_ADDRESSES": "local"}}, "breaks torch_xla.launch", False),
        ({"holders": {41: "ipykernel"}}, "41 (ipykernel)", True),
    ],
)
def test_the_environment_and_other_processes_are_named(rest, words, is_fatal):
    described = host(JAX if "JAX" in words else XLA, has_own_libtpu=True, **rest)
    ((text, found),) = review(described)
    assert (words in text, found) == (True, is_fatal), text


def test_one_framework_that_can_drive_the_tpu_is_enough():
    others = {"tensorflow-cpu": "2.20.0", "libtpu": "0.0.21"}
    assert [problem.is_fatal for problem in review(host(XLA | others))] == [False]
    assert [problem.is_fatal for problem in review(host(others))] == [True]
    assert "No framework" in review(host({}))[0].text
    assert review(host({"torch": "2.8.0"}, chips=0)) == []


def test_versions_and_the_libtpu_that_each_wants_come_from_package_metadata():
    found = survey()
    assert found.versions["torch-xla"] == metadata.version("torch_xla")
    assert {name: pin[:4] for name, pin in found.libtpu_wanted.items()} == dict.fromkeys(
        WANTED, "0.0."
    )


@pytest.mark.parametrize(
    ("name", "chips", "devices", "hosts"),
    [
        ("v2-8", 4, 8, 1),
        ("v3-2048", 1024, 2048, 256),
        ("v4-64", 32, 32, 8),
        ("v5litepod-1", 1, 1, 1),
        ("v5p-17920", 8960, 8960, 2240),
        ("v6e-128", 128, 128, 32),
        ("tpu7x-16", 8, 16, 2),
    ],
)
def test_a_slice_has_its_chips_devices_and_hosts(name, chips, devices, hosts):
    tpu = find_tpu(name)
    assert (math.prod(tpu.chip_grid), tpu.devices, tpu.hosts) == (chips, devices, hosts)
