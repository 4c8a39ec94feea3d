"""OpenTelemetry traces. A script's calls are child spans of its run, which continues the request's trace."""

from collections.abc import Awaitable
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from swarmlet.core.context import CallContext
from swarmlet.core.operations import Operation
from swarmlet.core.responses import OperationResponse
from swarmlet.monitoring.logs import get_call_ids
from swarmlet.monitoring.observer import MetricsObserver, get_outcome_label


class TracingObserver(MetricsObserver):
    def start_exporter(self, url: str) -> TracerProvider:
        """Create a private provider. With the global one, libraries could add spans that are not redacted."""
        provider = TracerProvider(resource=Resource.create({"service.name": "swarmlet"}), shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url.rstrip('/')}/v1/traces", timeout=5)))
        self._tracer = provider.get_tracer("swarmlet")
        return provider

    async def observe_call(
        self,
        operation: Operation,
        call: CallContext,
        raw_arguments: Any,
        pending_response: Awaitable[OperationResponse],
    ) -> OperationResponse:
        parent = call.traceparent and TraceContextTextMapPropagator().extract({"traceparent": call.traceparent})
        kind = SpanKind.INTERNAL if call.via == "script" else SpanKind.SERVER
        with self._tracer.start_as_current_span(operation.name, parent or None, kind) as span:
            response = await super().observe_call(operation, call, raw_arguments, pending_response)
            attributes = call.services.redactor.redact_value(
                get_call_ids(operation, call, raw_arguments, response.body)
            ) | {"outcome": get_outcome_label(response)}
            span.set_attributes({f"swarmlet.{name}": value for name, value in attributes.items()})
            if attributes["outcome"] != "ok":
                span.set_status(StatusCode.ERROR)
            return response
