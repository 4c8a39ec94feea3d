"""The cost of redaction, with 100 secrets."""

import secrets
import time
import timeit
import uuid
from functools import partial

import orjson

from benchmarks.timing import measure_calls, print_header, report_result
from swarmlet.core.redaction import Redactor
from swarmlet.core.secret_patterns import SecretMatcher


def run_benchmark() -> None:
    print_header("Case", "Result")
    names = {secrets.token_urlsafe(24): f"config:KEY_{number}" for number in range(100)}
    report_result(
        "Preparing the secrets", measure_calls(lambda _: SecretMatcher(names), sample_count=5, warm_up_count=1)
    )
    report_result("Adding 500 secrets one by one, over adding 50", f"{_time_additions(500) / _time_additions(50):.1f}x")
    redactor, secret = Redactor(SecretMatcher(names)), next(iter(names))

    response = {"result": {"ok": True}, "runId": str(uuid.uuid4()), "durationMs": 1, "exitCode": 0, "stdout": ""}
    history = {"source": "export default async function (args) { return { ok: true }; }" * 3, **response}
    seconds = min(
        timeit.repeat(lambda: (redactor.redact_value(response), redactor.redact_value(history)), number=1000, repeat=20)
    )
    report_result("A short run's response and history row", f"{seconds * 1000:.1f} µs")

    for megabytes in (1, 10):
        rows = [{"id": str(uuid.uuid4()), "text": "Review the open pull requests. " * 2} for _ in range(8700)]
        rows *= megabytes
        size = len(orjson.dumps(rows))
        cases = {
            "no secret": rows,
            "one secret": [*rows, secret],
            "a secret in every row": [{**row, "id": secret} for row in rows],
            "only near matches": "task-eyJ" * (size // 8),
            "identifiers with a token's prefix": "sk-toggleableContentWrapper " * (size // 28),
        }
        for name, value in cases.items():
            report_result(
                f"{megabytes} MB, {name}",
                measure_calls(partial(_redact_value, redactor, value), sample_count=3, warm_up_count=0),
            )


def _time_additions(secret_count: int) -> float:
    """Return the CPU seconds that it takes to rebuild the matcher after each new secret."""
    matcher, started_at = SecretMatcher({}), time.process_time()
    for number in range(secret_count):
        matcher = SecretMatcher({**matcher.names, secrets.token_urlsafe(24): f"config:KEY_{number}"}, matcher)
    return time.process_time() - started_at


def _redact_value(redactor: Redactor, value: object, _: int) -> None:
    redactor.redact_value(value)
