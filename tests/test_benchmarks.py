"""Checks that the benchmarks run. Makes no assertion about speed."""

import pkgutil
from importlib import import_module

import pytest

import benchmarks
from benchmarks import dashboard, environment, features, scenarios, tasks
from benchmarks.__main__ import PARTS
from benchmarks.database_seeder import DatabaseSize
from benchmarks.fixtures import Fixtures
from benchmarks.interfaces import INTERFACES

pytestmark = pytest.mark.slow


def test_every_benchmark_imports_and_every_feature_case_succeeds_through_every_interface(monkeypatch, tmp_path, capsys):
    modules = {
        module_info.name: import_module(f"benchmarks.{module_info.name}")
        for module_info in pkgutil.iter_modules(benchmarks.__path__)
    }
    assert {name for name, module in modules.items() if hasattr(module, "run_benchmark")} == set(PARTS)

    monkeypatch.setattr(environment, "CACHE_DIRECTORY", tmp_path)
    tiny = DatabaseSize("Tiny", task_count=100, agent_count=2)
    with scenarios.serve_mock_services() as settings, environment.start_server(tiny, **settings) as server:
        fixtures = Fixtures(server, tiny)
        features.measure_features(fixtures, sample_count=1, warm_up_count=0)
        calls = [bind(None, case.method) for case in features.build_cases(fixtures) for bind in INTERFACES.values()]
        assert capsys.readouterr().out.count(" / ") == sum(map(callable, calls))
        for measure in scenarios.SCENARIOS:
            measure(fixtures, sample_count=1, warm_up_count=0)
            assert " / " in capsys.readouterr().out
        assert len(dashboard.measure_pages(fixtures, sample_count=1, warm_up_count=0)) > len(dashboard.PAGES)


def test_worker_benchmark_runs_a_confined_harness(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(environment, "CACHE_DIRECTORY", tmp_path)
    tasks.measure_idle_worker(sample_count=1)
    assert " / " in capsys.readouterr().out
