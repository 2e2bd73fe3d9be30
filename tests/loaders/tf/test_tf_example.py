import json
import signal
import subprocess
import sys
from pathlib import Path

import h5py

from examples.train_keras import make_model

EXAMPLE = Path(__file__).parents[3] / "examples/train_keras.py"


def test_sigterm_saves_a_checkpoint_from_which_the_run_goes_on_to_its_end(built, tmp_path):
    command = [sys.executable, "-u", EXAMPLE, built, "--batch-size=16", "--image-size=16"]
    command += ["--epochs=2", "--resume", f"--checkpoint={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as stopped:
        assert stopped.stdout.readline() == "Training on 8 replicas\n"
        assert "Epoch 1/2" in stopped.stdout.readline()
        stopped.terminate()
        said = stopped.stdout.read()
    assert stopped.returncode == 128 + signal.SIGTERM
    step = json.loads((tmp_path / "state.json").read_text())["step"]
    assert f"Saved step {step}" in said
    assert 0 < step < 24

    resumed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert f"Resuming at step {step}" in resumed
    assert "Step 24: validation accuracy" in resumed
    (weights,) = tmp_path.glob("*.weights.h5")
    with h5py.File(weights) as saved:
        assert saved["optimizer/vars/0"][()] == 24  # its own count of steps, across both runs


def test_the_large_model_is_a_resnet_50():
    assert make_model("resnet50", (32, 32, 3), 1000).count_params() == 25_636_712
