"""The package's dependencies, and its effects on the process that imports it."""

import ast
import gc
import logging
import os
import re
import signal
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import structlog
from support.runs import make_dataset, run_baseline

import contract_eval as ce
from contract_eval.cli import main

SOURCE = Path(ce.__file__).parent


def test_every_imported_package_is_declared():
    def normalize_package_name(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + extras["bedrock"] + extras["ocr"] + extras["vertex"]
    # RapidOCR imports its inference runtime, and leaves the choice of one to its user.
    declared = set(map(normalize_package_name, requirements)) - {"onnxruntime"}
    nodes = [
        node for path in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    }
    top_level_modules = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    distributions = packages_distributions() | {"google": ["google-auth"]}  # a namespace package
    imported = {
        normalize_package_name(distributions.get(module, [module])[0])
        for module in top_level_modules - {"contract_eval"}
    }
    assert imported == declared


def test_events_use_the_callers_structlog_configuration(tmp_path):
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[capture])
    try:
        run_baseline(make_dataset(1), "llamacpp/unreachable", tmp_path)
    finally:
        structlog.reset_defaults()
    assert {"event": "model_stopped", "log_level": "warning"}.items() <= capture.entries[-1].items()


def test_command_restores_process_state(tmp_path, capsys):
    resource = pytest.importorskip("resource")
    (tmp_path / "beside_the_study.py").write_text("LABEL = 'entailment'")
    (tmp_path / "lazy_pipeline.py").write_text(
        "def review(request):\n"
        "    from beside_the_study import LABEL\n"
        "    return dict.fromkeys(request.requested, LABEL)"
    )
    (tmp_path / "study.toml").write_text(
        'data = "sample"\nout = "run"\ndesigns = ["baseline"]\n'
        '[[models]]\nfunction = "lazy_pipeline:review"\nversion = "1"\n'
        '[[models]]\nid = "sim/instant"\n'
    )

    def get_process_state():
        logger = logging.getLogger("contract_eval")
        return (
            resource.getrlimit(resource.RLIMIT_NOFILE),
            gc.get_threshold(),
            [*sys.path, *os.environ.items(), *logger.handlers, logger.level],
            signal.getsignal(signal.SIGTERM),
        )

    original_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, original_limits[1]))
    try:
        before = get_process_state()
        assert main(["run", str(tmp_path / "study.toml"), "--concurrency", "600", "--json"]) == 0
        assert get_process_state() == before
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, original_limits)
