"""Parts the reasoning that some models write in tags from the answer."""

import re

_HARMONY = "<|start|>assistant"
_NAMES = ("think", "thinking", "thought", "thoughts", "reasoning", "scratchpad")
_SPELLINGS = (*_NAMES, *map(str.upper, _NAMES), *map(str.title, _NAMES))
_PREFIXED = ("seed:think", "mm:think", "longcat_think")
_CLOSER_OF = {
    **{f"<{name}>": f"</{name}>" for name in (*_SPELLINGS, *_PREFIXED)},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
    f"{_HARMONY}<|channel|>analysis<|message|>": "<|end|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
}
# What some of these models put around the answer itself.
_ANSWER_OPENERS = (
    *("<|channel|>final<|message|>", f"{_HARMONY}<|channel|>final<|message|>"),
    *("<|START_RESPONSE|>", "<|begin_of_solution|>"),
)
_ANSWER_END = re.compile(r"<\|(return|end|END_RESPONSE|end_of_solution)\|>\s*\Z")
_OPENERS = (*_CLOSER_OF, *_ANSWER_OPENERS)
# `<|end|>` alone is also how other models end an answer.
_LONE_CLOSER = re.compile(
    "|".join(re.escape(closer) for closer in _CLOSER_OF.values() if closer != "<|end|>")
    + r"|<\|end\|>(?=<\|(start|channel)\|>)"
)
# Harmony, from a server that drops its special tokens.
_BARE_HARMONY = re.compile(r"analysis(?=[A-Z])(.*?)assistantfinal(.+)", re.DOTALL)
_SENTENCE_GOES_ON = re.compile(r" [a-z(]|[,.:;)…'\"`](\s|\.|\Z)")
_LONGEST_LEAD = 100


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the answer of a whole reply. One that talks about tags stays whole."""
    if bare := _BARE_HARMONY.match(text):
        return bare[1], bare[2]
    thoughts, rest = [], text
    if not _opener(text) and (closer := _lone_closer(text)):
        thoughts, rest = [text[: closer.start()]], text[closer.end() :].lstrip()
    while opener := _opener(rest):
        inside = rest.lstrip().removeprefix(opener)
        if opener in _ANSWER_OPENERS:
            rest = _ANSWER_END.sub("", inside).strip()
            break
        thought, _, after = inside.partition(_CLOSER_OF[opener])
        is_no_pair = not after.strip() or _SENTENCE_GOES_ON.match(after)
        if is_no_pair and _SENTENCE_GOES_ON.match(inside):
            break
        thoughts, rest = [*thoughts, thought], after.lstrip()
    return "\n\n".join(filter(None, map(str.strip, thoughts))), rest


def _opener(text: str) -> str | None:
    start = text.lstrip()
    return next((opener for opener in _OPENERS if start.startswith(opener)), None)


def _lone_closer(text: str) -> re.Match[str] | None:
    """Where a template has written the opening tag, the reply has only the closing one."""
    if not (closer := _LONE_CLOSER.search(text)):
        return None
    before, after = text[: closer.start()], text[closer.end() :]
    fenced = before.count("```") % 2 or before.count("~~~") % 2
    quoted = fenced or before.rpartition("\n")[2].count("`") % 2 or before.endswith(("'", "*", "("))
    in_data = re.match(r'\s*(\{\s*"|\[\s*["{]|<)', before)
    if quoted or in_data or not after.strip() or _SENTENCE_GOES_ON.match(after):
        return None
    if any(opener[:-1] in before for opener, its in _CLOSER_OF.items() if its == closer[0]):
        return None
    in_a_sentence = re.search(r"(:\s*|[\w,] +|\n {4,})\Z", before[-_LONGEST_LEAD:])
    return None if in_a_sentence else closer


class TagFilter:
    """The same for a stream, as far as it can be known without its end. In doubt it is text."""

    def __init__(self) -> None:
        self._held, self._closer = "", ""
        self._has_thought = self._answering = False

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the answer that are certain by now."""
        text, self._held, reasoning = self._held + piece, "", ""
        while text and not self._answering:
            if self._closer:
                thought, closed, text = text.partition(self._closer)
                if not closed:
                    starts = (self._closer[:n] for n in reversed(range(len(self._closer))))
                    self._held = next(filter(thought.endswith, starts))
                    return reasoning + thought.removesuffix(self._held), ""
                reasoning, self._closer, self._has_thought = reasoning + thought, "", True
            start, opener = text.lstrip(), _opener(text)
            inside = start.removeprefix(opener or "")
            unsure = len(inside) < 2 if opener else any(o.startswith(start) for o in _OPENERS)
            if unsure and len(text) < _LONGEST_LEAD:
                self._held = text
                return reasoning, ""
            if opener and not _SENTENCE_GOES_ON.match(inside):
                text, self._closer = inside, _CLOSER_OF.get(opener, "")
            elif self._has_thought:
                text = start
            self._answering = not self._closer
        return reasoning, text

    def finish(self) -> tuple[str, str]:
        return (self._held, "") if self._closer else split_reasoning(self._held)
