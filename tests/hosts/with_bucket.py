"""Runs a command beside an emulated bucket that holds a dataset: DATASET COMMAND…"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.support.gcs import serve

    dataset, *command = sys.argv[1:]
    with serve() as gcs:
        uri = gcs.new_bucket().copy_in(Path(dataset), "shards")
        sys.exit(subprocess.call([word.replace("gs://my-data/shards", uri) for word in command]))
