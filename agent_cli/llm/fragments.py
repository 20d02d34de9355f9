"""Joins the pieces in which a stream delivers tool calls and reasoning details."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from agent_cli.messages import Call, Json, parse_json
from agent_cli.text import well_formed

# The fields of a call or a message that hold a signature, and must go back with it.
_SIGNATURES = ("extra_content", "thought_signature")
# Makes the limit on a reply's length a limit on its calls too.
_WEIGHT_OF_A_CALL = 1000


def sendable(value: Any) -> Any:
    """What is echoed must be JSON that a strict parser takes. ValueError if it cannot be."""
    return parse_json(json.dumps(value))


def signatures(fields: Json) -> Json:
    return {key: sendable(fields[key]) for key in _SIGNATURES if fields.get(key)}


@dataclass
class _Draft:
    index: object
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extras: Json = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def complete(self) -> bool:
        try:
            ends = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
            return ends and isinstance(json.loads(self.arguments), dict)
        except (ValueError, RecursionError):
            return False


class CallJoiner:
    """Servers omit, repeat and reuse both `index` and `id`, so neither alone tells calls apart."""

    def __init__(self) -> None:
        self._drafts: list[_Draft] = []

    def add(self, fragment: Json) -> int:
        """Returns how much the reply has grown, in characters."""
        function = fragment.get("function") or {}
        index, call_id = fragment.get("index"), str(fragment.get("id") or "")
        name, piece = str(function.get("name") or ""), function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else json.dumps(piece)
        draft = self._continued(index, call_id, name, piece)
        if draft is None:
            self._drafts.append(draft := _Draft(index, call_id))
        if piece.startswith("{") and draft.complete:
            draft.pieces.clear()  # Some servers send `{}` first, or the whole once more.
        if piece:
            draft.pieces.append(piece)
        draft.id = draft.id or call_id
        known = len(draft.name)
        draft.name = name if name.startswith(draft.name) else draft.name + name
        draft.extras |= signatures(fragment)
        return (
            len(draft.name) - known + len(piece) + (0 if known or not name else _WEIGHT_OF_A_CALL)
        )

    def _continued(self, index: object, call_id: str, name: str, piece: str) -> _Draft | None:
        candidates = [d for d in reversed(self._drafts) if index is None or d.index == index]
        if not candidates:
            return None
        draft = next((d for d in candidates if call_id and d.id == call_id), candidates[0])
        if not name:
            return draft
        if call_id and draft.id and call_id != draft.id:
            return None
        if name != draft.name:
            return None if draft.complete else draft
        if piece.startswith("{") and draft.complete:
            return draft if call_id and draft.arguments in ("{}", piece) else None
        return draft

    def calls(self) -> tuple[Call, ...]:
        calls: dict[str, Call] = {}
        for draft in self._drafts:
            if draft.name or draft.pieces:
                # Nine letters or digits is the one form of id that every provider takes.
                call_id = well_formed(draft.id)
                if not call_id or call_id in calls:
                    call_id = os.urandom(5).hex()[:9]
                name, arguments = well_formed(draft.name), well_formed(draft.arguments)
                calls[call_id] = Call(call_id, name, arguments, draft.extras)
        return tuple(calls.values())


def add_detail(details: list[Json], piece: Json) -> None:
    """Keeps `reasoning_details` as a whole reply would have held them."""
    last = details[-1] if details else {}
    same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not (details and same_block) or "data" in piece:
        details.append(dict(piece))
        return
    for key, value in piece.items():
        if key in ("text", "summary") and value:
            last[key] = (last.get(key) or "") + value
        elif value:
            last[key] = value
