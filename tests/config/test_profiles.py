import pytest

from tests.support.replies import text


def test_flag_over_profile_over_preset(agent, endpoint):
    agent.configure('provider = "llmtr"\ntemperature = 0.2\nmax_tokens = 9000')
    agent.env["LLMTR_API_KEY"] = "key"
    endpoint.play(text("Hi."))
    agent("ask", "--temperature", "0", "--reasoning", "OFF", "-m", "qwen/qwen3.6", "go")
    expected = {"temperature": 0, "max_tokens": 9000, "reasoning": False}
    assert expected.items() <= endpoint.bodies[0].items()


def test_the_profile_from_the_environment(agent, endpoint):
    agent.configure(f'[profiles.b]\nbase_url = "{endpoint.url}/chat/completions"\nmodel = "b"')
    agent.env["AGENT_CLI_PROFILE"] = "b"
    endpoint.play(text("Hi."))
    agent("ask", "go")
    agent("ask", "--profile", "test", "go")
    assert [body["model"] for body in endpoint.bodies] == ["b", "m"]


def test_a_config_saved_on_windows(agent, endpoint):
    config = agent.home / "config.toml"
    config.write_bytes(config.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    endpoint.play(text("Hi."))
    assert agent("ask", "go").out == "Hi.\n"
    config.write_bytes(config.read_text("utf-8-sig").encode("utf-16"))
    assert "Save it as UTF-8" in agent("ask", "go").err


@pytest.mark.parametrize(
    ("more", "flags", "expected"),
    [
        ("temprature = 1", [], "Did you mean temperature?"),
        ('api_key = "sk-secret"', [], "api_key_env"),
        ('api_key_env = "sk-secret"', [], "name of a variable"),
        ('max_steps = "many"', [], "'max_steps' in [profiles.test]"),
        ("oops\n", [], "line 5"),
        ("[profile.b]", [], "Did you mean profiles"),
        ("[chat]\nvim = true", [], "Did you mean vi?"),
        ('toolbox = ["calculator"]', [], "Did you mean calculate?"),
        ('sources = ["shop"]', [], "'shop' in sources"),
        ("", ["--profile", "tset"], "Did you mean test?"),
        ("", ["--provider", "runwear"], "Did you mean runware?"),
        ("", ["--base-url", "localhost:80"], "not an HTTP URL"),
        ("", ["--base-url", "http://me:sk-secret@127.0.0.1"], "holds a password"),
        ("", ["--max-steps", "0"], "greater than 0"),
        ("", ["--temperature", "nan"], "temperature"),
        ("", ["--reasoning", "lots"], "reasoning"),
        ("", ["--tools", "missing"], "missing"),
        ("", ["--tool-choice", "doubel"], "Did you mean double?"),
    ],
)
def test_a_wrong_setting_is_named_before_any_request(agent, endpoint, more, flags, expected):
    agent.configure(more)
    outcome = agent("ask", *flags, "go")
    assert (outcome.code, outcome.out, endpoint.bodies) == (2, "", [])
    assert expected in outcome.err
    assert "sk-secret" not in outcome.err
