"""Running the `shardkit` command."""

import subprocess
import sys
import time

from click.testing import CliRunner

from shardkit.cli import main

COMMAND = [sys.executable, "-m", "shardkit"]


def shardkit(*arguments):
    """Run in this process. An exception that the command does not expect fails the test."""
    runner = CliRunner()
    runner.mix_stderr = False  # as it always is from click 8.2
    return runner.invoke(main, [str(part) for part in arguments], catch_exceptions=False)


def start_and_wait_for(command, condition, **options):
    """A running process, once `condition()` holds."""
    process = subprocess.Popen([str(part) for part in command], **options)
    while not condition():
        assert process.poll() is None, "the process ended too early"
        time.sleep(0.005)
    return process
