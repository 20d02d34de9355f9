"""The baseline: a tool loop as the openai SDK's manual would have it. Takes BASE_URL and PROMPT."""

import json
import sys
from collections import defaultdict

import openai

WEATHER = {"name": "get_weather", "parameters": {"properties": {"city": {"type": "string"}}}}


def main(base_url: str, prompt: str) -> None:
    completions = openai.OpenAI(base_url=base_url, api_key="unused").chat.completions
    messages: list[dict] = [{"role": "user", "content": prompt}]
    while True:
        words, ids, arguments = [], {}, defaultdict(str)
        tools = [{"type": "function", "function": WEATHER}]
        for chunk in completions.create(model="m", messages=messages, tools=tools, stream=True):
            words.append((change := chunk.choices[0].delta).content or "")
            for fragment in change.tool_calls or ():
                ids.setdefault(fragment.index, fragment.id)
                arguments[ids[fragment.index]] += fragment.function.arguments
        if not arguments:
            print(*words, sep="")
            return
        asked = [
            {"id": key, "type": "function", "function": {"name": "get_weather", "arguments": text}}
            for key, text in arguments.items()
        ]
        messages.append({"role": "assistant", "tool_calls": asked})
        for key, text in arguments.items():
            report = json.dumps(json.loads(text) | {"celsius": 20})
            messages.append({"role": "tool", "tool_call_id": key, "content": report})


main(*sys.argv[1:])
