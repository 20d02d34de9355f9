import pytest

from tests.llm.native import messages_objections, responses_objections


@pytest.fixture
def endpoint(endpoint):
    endpoint.checks |= {"/v1/responses": responses_objections, "/v1/messages": messages_objections}
    return endpoint


@pytest.fixture(params=["chat", "responses", "messages"])
def wire(request):
    return request.param
