from agent_cli import Agent
from agent_cli.local.server import list_shared


def test_the_blocking_call_leaves_no_local_server_up(stored_model):
    result = Agent(model=stored_model).ask_sync("Go.")
    assert (result.model, list_shared()) == (stored_model, [])
