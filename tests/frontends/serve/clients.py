"""Clients for the three servers, which run as processes of their own."""

import json
import re
import subprocess
import threading
from itertools import count

import httpx2

from tests.support.command import wait_until

KEY = "a-key-for-the-server"
APPROVE_KEY = "a-key-for-approvals"


def define_agent(directory, name, settings="", system="You help."):
    (directory / "agents").mkdir(parents=True, exist_ok=True)
    text = f"---\ndescription: The {name} agent.\n{settings}---\n{system}\n"
    (directory / "agents" / f"{name}.md").write_text(text)


class Server:
    def __init__(self, agent, kind, *flags):
        self.process = agent.start("serve", kind, *flags, stdin=subprocess.PIPE)
        self.lines = []
        self._logged = []
        self._readers = [
            _collect(self.process.stdout, self.lines),
            _collect(self.process.stderr, self._logged),
        ]

    @property
    def log(self):
        return b"".join(self._logged).decode()

    def wait_for(self, condition):
        wait_until(lambda: condition() or not any(each.is_alive() for each in self._readers))
        assert condition(), self.log
        return condition()

    def wait_for_log(self, text):
        self.wait_for(lambda: text in self.log)

    def exit_code(self):
        code = self.process.wait(30)
        for reader in self._readers:
            reader.join(5)
        assert "Traceback" not in self.log
        return code


class RpcClient(Server):
    def __init__(self, agent, kind, *flags):
        super().__init__(agent, kind, *flags)
        self._ids = count(1)

    @property
    def messages(self):
        return [json.loads(line) for line in list(self.lines)]

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def begin(self, method, **params):
        request_id = next(self._ids)
        self.send(id=request_id, method=method, params=params)
        return request_id

    def responses(self, request_id):
        return [m for m in self.messages if "method" not in m and m["id"] == request_id]

    def response(self, request_id):
        return self.wait_for(lambda: self.responses(request_id))[0]

    def call(self, method, **params):
        response = self.response(self.begin(method, **params))
        assert "result" in response, response
        return response["result"]

    def error(self, method, **params):
        return self.response(self.begin(method, **params))["error"]

    def received(self, method):
        return [message for message in self.messages if message.get("method") == method]

    def leave(self):
        self.process.stdin.close()
        return self.exit_code()


class Editor(RpcClient):
    def __init__(self, agent, *flags, **capabilities):
        super().__init__(agent, "acp", *flags)
        self.cwd = str(agent.cwd)
        self._answered = 0
        self.hello = self.call("initialize", protocolVersion=1, clientCapabilities=capabilities)

    def new_session(self, cwd=None, servers=()):
        self.opened = self.call("session/new", cwd=str(cwd or self.cwd), mcpServers=servers)
        self.session = self.opened["sessionId"]
        return self

    def prompt(self, text="go", *blocks):
        prompt = [{"type": "text", "text": text}, *blocks]
        return self.begin("session/prompt", sessionId=self.session, prompt=prompt)

    def finish(self, request_id):
        response = self.response(request_id)
        assert "result" in response, response
        return response["result"]["stopReason"]

    def turn(self, text="go", *blocks):
        return self.finish(self.prompt(text, *blocks))

    def cancel(self):
        self.send(method="session/cancel", params={"sessionId": self.session})

    def question(self):
        """Waits for the next request for permission."""
        return self.wait_for(lambda: self.received("session/request_permission")[self._answered :])[
            0
        ]

    def answer(self, option=None, **reply):
        reply = reply or {"result": {"outcome": {"outcome": "selected", "optionId": option}}}
        self.send(id=self.question()["id"], **reply)
        self._answered += 1

    def updates(self, *kinds):
        updates = [message["params"]["update"] for message in self.received("session/update")]
        return [update for update in updates if update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.updates(kind))

    @property
    def calls(self):
        """The tool calls, as their updates have left them."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            calls.setdefault(update["toolCallId"], {}).update(update)
        return list(calls.values())


class McpClient(RpcClient):
    def __init__(self, agent, *flags):
        super().__init__(agent, "mcp", *flags)
        info = {"name": "test", "version": "1"}
        self.call("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=info)
        self.send(method="notifications/initialized")

    def tool_names(self):
        return [tool["name"] for tool in self.call("tools/list")["tools"]]

    def ask(self, prompt="go", name="default"):
        return self.call("tools/call", name=name, arguments={"prompt": prompt})


class HttpClient(Server):
    def __init__(self, agent, *flags):
        agent.env |= {"AGENT_CLI_SERVE_KEY": KEY, "AGENT_CLI_APPROVE_KEY": APPROVE_KEY}
        super().__init__(agent, "http", "--port", "0", *flags)
        self.url = self.wait_for(lambda: re.findall(r"Listening on (\S+)\n", self.log))[0]
        headers = {"Authorization": f"Bearer {KEY}"}
        client = httpx2.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False)
        self.http = agent.enter_context(client)

    def post(self, prompt="go", headers=None, **fields):
        return self.http.post(
            "/chat/completions", json=chat_body(prompt, **fields), headers=headers
        )

    def approvals(self, path="", body=None, key=APPROVE_KEY):
        method = "GET" if body is None else "POST"
        headers = {"Authorization": f"Bearer {key}"}
        return self.http.request(method, f"/approvals{path}", json=body, headers=headers)

    def stream(self, prompt="go", **fields):
        body = chat_body(prompt, stream=True, **fields)
        return self.http.stream("POST", "/chat/completions", json=body)


def chat_body(prompt="go", **fields):
    return {"model": "default", "messages": [{"role": "user", "content": prompt}], **fields}


def _collect(pipe, lines):
    def read():
        for line in pipe:
            lines.append(line)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    return reader
