"""Joins the pieces in which a stream delivers tool calls and reasoning details."""

import json
import os
from dataclasses import dataclass, field

from agent_cli.messages import Call, Json
from agent_cli.text import well_formed

# The fields of a call that hold a signature, and must go back with it.
CALL_EXTRAS = ("extra_content", "thought_signature")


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
        """Returns how many characters the fragment brought."""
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
        draft.name = name if name.startswith(draft.name) else draft.name + name
        draft.extras |= {key: fragment[key] for key in CALL_EXTRAS if fragment.get(key)}
        return len(name) + len(piece)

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


def join_details(pieces: list[Json]) -> list[Json]:
    """`reasoning_details` as a whole reply would have held them."""
    details: list[Json] = []
    for piece in pieces:
        last = details[-1] if details else {}
        same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if not (details and same_block) or "data" in piece:
            details.append(dict(piece))
            continue
        for key, value in piece.items():
            if key in ("text", "summary") and value:
                last[key] = (last.get(key) or "") + value
            elif value:
                last[key] = value
    return details
