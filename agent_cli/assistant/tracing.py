"""Sends OpenTelemetry spans for turns, requests and calls. No prompt or result is in them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agent_cli import __version__
from agent_cli.config.settings import Endpoint
from agent_cli.core.hooks import Hook, PendingCall, RunCall, RunRequest, RunTurn, TurnContext
from agent_cli.errors import Warn
from agent_cli.events import Result, Usage
from agent_cli.llm.request import Reply
from agent_cli.messages import ToolMessage
from agent_cli.system.environment import Environment
from agent_cli.util.quick_dataclass import quick_dataclass

_PROTOCOL = "http/protobuf"
_DEFAULT_EXPORT_SECONDS = 3
_USAGE_ATTRIBUTES = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
}
# The presets that the conventions know by another name.
_PROVIDER_NAMES = {"gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}


class Tracer:
    """Exports to the collector that the standard OTEL_* variables name."""

    def __init__(self, environment: Environment, inform: Warn) -> None:
        variables = environment.variables
        # The exporter retries until its timeout, which would hold up the exit for 10 s.
        timeouts = ("OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT")
        has_timeout = any(name in variables for name in timeouts)
        exporter = OTLPSpanExporter(timeout=None if has_timeout else _DEFAULT_EXPORT_SECONDS)
        protocol = variables.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or variables.get(
            "OTEL_EXPORTER_OTLP_PROTOCOL"
        )
        if protocol and protocol != _PROTOCOL:
            inform(
                f"Traces are sent as {_PROTOCOL}, not {protocol}. Use the collector's HTTP port."
            )
        self._provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("agent_cli", __version__)
        carrier = {"traceparent": variables.get("TRACEPARENT", "")}
        self._outer_context = TraceContextTextMapPropagator().extract(carrier)
        self._failures = _FailureReporter(inform)
        logging.getLogger("opentelemetry").addHandler(self._failures)

    def close(self) -> None:
        """Send the last spans. It blocks."""
        self._provider.shutdown()
        logging.getLogger("opentelemetry").removeHandler(self._failures)

    @contextmanager
    def span(
        self, operation: str, subject: str, kind: SpanKind = SpanKind.INTERNAL
    ) -> Iterator[Span]:
        has_parent = trace.get_current_span().get_span_context().is_valid
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            context=otel_context.get_current() if has_parent else self._outer_context,
            kind=kind,
            attributes={"gen_ai.operation.name": operation},
            # An exception's message may quote a prompt or a result.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                _mark_failed(span, type(error).__name__)
                raise


@quick_dataclass(kw_only=True)
class Tracing(Hook):
    tracer: Tracer
    agent_name: str
    conversation_id: str | None

    async def around_turn(self, turn: TurnContext, proceed: RunTurn) -> Result:
        with self.tracer.span("invoke_agent", self.agent_name) as span:
            span.set_attribute("gen_ai.agent.name", self.agent_name)
            if self.conversation_id:
                span.set_attribute("gen_ai.conversation.id", self.conversation_id)
            result = await proceed()
            _set_usage(span, result.usage)
            if result.status not in ("done", "waiting"):
                _mark_failed(span, result.status)
            return result

    async def around_request(self, endpoint: Endpoint, proceed: RunRequest) -> Reply:
        with self.tracer.span("chat", endpoint.model, SpanKind.CLIENT) as span:
            provider = endpoint.provider or "openai_compatible"
            span.set_attribute("gen_ai.provider.name", _PROVIDER_NAMES.get(provider, provider))
            span.set_attribute("gen_ai.request.model", endpoint.model)
            if self.conversation_id:
                span.set_attribute("gen_ai.conversation.id", self.conversation_id)
            reply = await proceed()
            span.set_attribute("gen_ai.response.model", reply.model)
            _set_usage(span, reply.message.usage)
            return reply

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        # A name that the model made up could hold any text.
        name = pending.call.name if pending.call.name in pending.tools else "unknown"
        with self.tracer.span("execute_tool", name) as span:
            span.set_attribute("gen_ai.tool.name", name)
            span.set_attribute("gen_ai.tool.call.id", pending.call.id)
            result = await proceed(pending)
            if result.status != "ok":
                _mark_failed(span, result.status)
            return result


class _FailureReporter(logging.Handler):
    """Turns the exporter's log of retries into one notice."""

    def __init__(self, inform: Warn) -> None:
        super().__init__(logging.ERROR)
        self._inform = inform

    def emit(self, record: logging.LogRecord) -> None:
        self._inform("The trace was not delivered. Check OTEL_EXPORTER_OTLP_ENDPOINT.")


def _resource() -> Resource:
    """What the OTEL_* variables say of the service. It is named `agent` unless they name it."""
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": "agent", "service.version": __version__}))
    return resource


def _set_usage(span: Span, usage: Usage) -> None:
    for field, attribute in _USAGE_ATTRIBUTES.items():
        if (count := getattr(usage, field)) is not None:
            span.set_attribute(attribute, count)


def _mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)
