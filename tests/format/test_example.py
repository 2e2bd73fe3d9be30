"""Protobuf finds its message classes through weak pointers, and crashes if one is being freed."""

import subprocess
import sys

import pytest

# An array is freed late in a collection, when what else is garbage has been decided. Its callback
# stands for another thread that gets to run at that moment.
DURING_A_COLLECTION = """
import gc, weakref
import numpy as np
from shardkit.format.example import decode_example, encode_example, parse_example

gc.collect()
gc.disable()
cycle, kept = [np.zeros(1)], []
cycle.append(cycle)
payload = encode_example({"count": 7})
decode_example(payload, "first")
weakref.finalize(cycle[0], lambda: kept.append(parse_example(payload, "second")["count"]))
del cycle
gc.collect()
assert list(kept[0].int64_list.value) == [7] and kept[0].DESCRIPTOR.name == "Feature"
assert encode_example({"count": 7}) == payload
"""

FIRST_USE_ON_MANY_THREADS = """
import sys, threading
from shardkit.format.example import parse_example

sys.setswitchinterval(1e-6)
together, classes = threading.Barrier(16), set()

def parse():
    together.wait()
    classes.add(type(parse_example(b"\\n\\x07\\n\\x05\\n\\x01a\\x12\\x00", "record")["a"]))

threads = [threading.Thread(target=parse) for _ in range(together.parties)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
assert len(classes) == 1, classes
"""


@pytest.mark.parametrize(
    "script", [DURING_A_COLLECTION, FIRST_USE_ON_MANY_THREADS], ids=["collection", "first use"]
)
def test_no_message_class_is_left_for_the_collector(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
