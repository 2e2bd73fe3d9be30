"""`make fuzz`: libFuzzer on the kernel, under the sanitizers. It keeps its corpus in .fuzz/."""

import argparse
import itertools
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from shardkit.images.png import encode_png
from shardkit.kernel import compiler
from tests.support.datasets import encoded
from tests.support.kernel import SAMPLINGS, jpeg, png, scene, with_segment

HERE = Path(__file__).parent
CHOICE_BYTES = 80  # that come before the image; see fuzz_target.c
WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]


def build_command(cc, program, sanitizers, *more):
    checked = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-DSK_FUZZING"]
    sources = [*compiler.SOURCES.glob("*.c"), HERE / "fuzz_target.c", *more]
    flags = [*compiler.FLAGS, "-O1", "-g", *WARNINGS, *checked, f"-I{compiler.SOURCES}"]
    return [cc, *flags, *sources, "-o", program]


def seed_images():
    for seed, (sampling, restart) in enumerate(itertools.product(SAMPLINGS, (0, 1, 5))):
        pixels, quality = scene(17 + 3 * seed, 60 - 2 * seed, seed), (20, 75, 100)[seed % 3]
        yield jpeg(pixels, sampling, quality=quality, optimize=seed % 2, restart=restart)
    yield jpeg(scene(50, 40), quality=60, restart=3)
    yield from (with_segment(jpeg(scene(70, 40), kind, quality=60)) for kind in ("4:2:0", "grey"))
    yield jpeg(scene(32, 130), "4:4:4", quality=100)  # which has entry points within its rows
    yield jpeg(scene(130, 170), quality=15, optimize=True)
    image = Image.fromarray(scene(20, 20))
    yield encoded(image, qtables=[[300] * 64] * 2, exif=Image.Exif(), comment=b"a")
    yield encoded(image, keep_rgb=True)
    yield encoded(image, progressive=True)
    for kind, restart in (("4:2:0", 0), ("4:2:2", 3), ("grey", 0)):
        yield jpeg(scene(37, 43), kind, quality=70, restart=restart, progressive=True)
    for channels in (1, 3):
        pixels = scene(24, 50)[..., :channels]
        yield encode_png(pixels & 240)
        yield png(pixels, [1, 0, 2, 3, 4], memory=1)
        yield png(pixels & 128, [2, 1], strategy=zlib.Z_FIXED)
    yield png(scene(9, 20), [4], level=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5, help="on one core; default 5")
    minutes = parser.parse_args().minutes
    home = HERE.parents[1] / ".fuzz"
    (corpus := home / "corpus").mkdir(parents=True, exist_ok=True)
    command = build_command("clang", home / "fuzzer", "fuzzer,address,undefined")
    if not shutil.which("clang") or subprocess.run(command).returncode:
        sys.exit("The fuzzer needs clang and its runtime: apt-get install clang libclang-rt-dev")
    random = np.random.default_rng(0)
    for number, data in enumerate([*seed_images()] * 4):
        (corpus / f"seed-{number}").write_bytes(random.bytes(CHOICE_BYTES) + data)
    limits = [f"-max_total_time={max(1, round(60 * minutes))}", "-max_len=8192", "-timeout=20"]
    sys.exit(subprocess.run([home / "fuzzer", *limits, corpus], cwd=home).returncode)


if __name__ == "__main__":
    main()
