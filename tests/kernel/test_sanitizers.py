import struct
import subprocess

import numpy as np
import pytest

from benchmarks import emulation
from shardkit.kernel import compiler, library
from tests.kernel import fuzz
from tests.support.kernel import mutated

pytestmark = pytest.mark.slow


def test_the_kernel_compiles_without_warnings(tmp_path):
    assert compiler.compile_library(
        tmp_path, compiler.this_platform(), flags=fuzz.WARNINGS
    ).exists()


@pytest.fixture(scope="module")
def inputs():
    random, images = np.random.default_rng(0), list(fuzz.seed_images())
    images = images * 100 + [mutated(data, random) for data in images * 400]
    return [random.bytes(fuzz.CHOICE_BYTES) + data for data in images]


def replay(command, inputs):
    """How many inputs were drawn, a checksum of all results, and the code path."""
    stream = b"".join(struct.pack("<I", len(one)) + one for one in inputs)
    done = subprocess.run(command, input=stream, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    count, drawn, checksum, path = map(int, done.stdout.split())
    assert count == len(inputs)
    return drawn, checksum, library.CODE_PATHS[path]


@pytest.fixture(scope="module")
def sanitized(inputs, tmp_path_factory):
    program = tmp_path_factory.mktemp("sanitized") / "replay"
    command = fuzz.build_command("cc", program, "address,undefined", fuzz.HERE / "replay.c")
    subprocess.run(command, check=True)
    return replay([program], inputs)


def test_mutated_images_pass_address_and_undefined_behaviour_sanitizers(sanitized, inputs):
    assert (
        0.2 < sanitized[0] / len(inputs) < 0.8
    )  # so that the decoders and their refusals have run


def test_neon_gives_the_bits_of_the_portable_code_and_of_this_cpu(sanitized, inputs, tmp_path):
    """The program itself compares NEON with the portable code, and aborts if they differ."""
    sources = [fuzz.HERE / "fuzz_target.c", fuzz.HERE / "replay.c"]
    command = emulation.program_for("aarch64", sources, tmp_path, flags=["-DSK_FUZZING"])
    assert replay(command, inputs) == (*sanitized[:2], "neon")
