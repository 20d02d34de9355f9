import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.replies import calls, failure, text


@pytest.fixture
def collected(agent):
    """The bodies that a collector on loopback gets."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        agent.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        yield bodies
        server.shutdown()


def spans_in(bodies):
    batches = [ExportTraceServiceRequest.FromString(body).resource_spans[0] for body in bodies]
    return [span for batch in batches for span in batch.scope_spans[0].spans]


def test_spans_nest_under_the_callers_and_hold_no_text(agent, endpoint, collected):
    agent.env["TRACEPARENT"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
    spawn = calls(("spawn_subagent", {"task": "PRIVATE"}))
    wanted = calls(("echo", {"text": "PRIVATE"}), ("PRIVATE", {}))
    endpoint.play(spawn, wanted, text("PRIVATE"), failure(400, "PRIVATE"))
    assert agent("ask", "--trace", "--subagents", "PRIVATE").code == 1
    spans = spans_in(collected)
    names = {span.span_id: span.name for span in spans}
    edges = {
        (names.get(span.parent_span_id, span.parent_span_id.hex()), span.name) for span in spans
    }
    assert edges == {
        ("cd" * 8, "invoke_agent default"),
        ("invoke_agent default", "chat m"),
        ("invoke_agent default", "execute_tool spawn_subagent"),
        ("execute_tool spawn_subagent", "invoke_agent default"),
        ("invoke_agent default", "execute_tool echo"),
        ("invoke_agent default", "execute_tool unknown"),
    }
    assert "error.type" in [attribute.key for attribute in spans[-1].attributes]
    assert b"PRIVATE" not in b"".join(collected)


def test_a_collector_that_refuses_costs_only_a_notice(agent, endpoint):
    agent.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = endpoint.url
    endpoint.play(text("Hi."))
    outcome = agent("ask", "--trace", "go")
    assert (outcome.code, outcome.out) == (0, "Hi.\n")
    assert outcome.err.count("\n") == outcome.err.count("not delivered") == 1


def test_times_and_approvals_are_saved_and_survive_a_fork(agent, endpoint):
    endpoint.play(calls(("touch", {"file": "x"})), text("Done."))
    rows = agent("ask", "--jsonl", "--allow", "touch", "go").rows
    assert all(row["time"].endswith("+00:00") for row in rows)
    assert rows[-1]["tool_calls"][0]["approved_by"] == "rule"
    (original,) = agent.saved()
    agent("ask", "-c", "--fork", "more")
    (fork,) = set(agent.saved()) - {original}
    (result,) = (line for line in original.read_text().splitlines() if '"type": "tool"' in line)
    assert '"approved_by": "rule"' in result and '"time": "20' in result
    assert result in fork.read_text()


@pytest.mark.parametrize(
    ("variables", "service"),
    [
        ({}, "agent"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=desk"}, "desk"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=desk", "OTEL_SERVICE_NAME": "till"}, "till"),
    ],
)
def test_the_service_and_the_provider_have_the_conventions_names(
    agent, endpoint, collected, variables, service
):
    agent.env |= {"XAI_API_KEY": "a-key", **variables}
    endpoint.play(text("Hi."))
    agent("ask", "--trace", "--provider", "xai", "--base-url", endpoint.url, "--model", "m", "go")
    resource = ExportTraceServiceRequest.FromString(collected[0]).resource_spans[0].resource
    attributes = [*resource.attributes, *spans_in(collected)[0].attributes]
    values = {each.key: each.value.string_value for each in attributes}
    assert (values["service.name"], values["gen_ai.provider.name"]) == (service, "x_ai")
