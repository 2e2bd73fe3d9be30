"""The only module that uses names which Beam does not promise to keep."""

import importlib
from typing import Any

from shardkit.support.internals import Internals

_BEAM = Internals("apache-beam", tested="2.78", supported=("2.77", "3"))


def job_already_exists_error() -> type[Exception]:
    with _BEAM.in_use():
        module = importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
        kind: type[Exception] = module.DataflowJobAlreadyExistsError
    return kind


def option_errors(options: Any) -> list[str]:
    """What Beam's own validation finds wrong with a Dataflow job's options."""
    _BEAM.check_version()
    with _BEAM.in_use():
        from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
        from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

        validator = PipelineOptionsValidator(options, DataflowRunner())
    return list(validator.validate())
