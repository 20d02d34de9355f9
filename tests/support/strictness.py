"""The rules on a history that some real endpoint enforces."""

import json
import re

# u: user, a: an answer, c: an assistant message with calls, t: a tool's result.
_TURNS = re.compile(r"s?u(ct+)*(au(ct+)*)*")


def objections(messages):
    letters = "".join("c" if m.get("tool_calls") else m["role"][0] for m in messages)
    found = [] if _TURNS.fullmatch(letters) else [f"roles out of order: {letters}"]
    for index, message in enumerate(messages):
        if letters[index] != "c":
            found += [] if message["content"] else [f"message {index} is empty"]
            continue
        asked = [call["id"] for call in message["tool_calls"]]
        count = len(re.match("t*", letters[index + 1 :])[0])
        answered = [m["tool_call_id"] for m in messages[index + 1 : index + 1 + count]]
        if asked != answered or len(set(asked) - {""}) != len(asked):
            found.append(f"calls {asked} have the results {answered}")
        for call in message["tool_calls"]:
            if not re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.ASCII):
                found.append(f"a bad name in {call}")
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                found.append(f"bad arguments in {call}")
    return found
