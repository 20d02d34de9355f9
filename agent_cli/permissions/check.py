"""The hook that lets a call through only if the policy, or else the user, allows it."""

import os
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn

from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.errors import DeniedError, UnapprovedError
from agent_cli.events import Approver, ToolPreview
from agent_cli.messages import Call, ToolMessage
from agent_cli.permissions.allowing import Decision, Standing
from agent_cli.permissions.approval import MAKE_IT_DIRECTLY, ApprovalRequest, Approvals
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.rules import parse_rule
from agent_cli.permissions.use import ToolUse
from agent_cli.system import threads
from agent_cli.tooling.context import CallContext, calling
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.option_names import advice
from agent_cli.util.secrets import redact


@dataclass(frozen=True, eq=False, repr=False)
class _Permit:
    approved_by: Approver | None = None
    edited: Json | None = None
    """The arguments that the user has put in place of the model's."""


@dataclass(frozen=True, eq=False, repr=False)
class PermissionCheck(Hook):
    policy: Policy
    approvals: Approvals
    shows_previews: bool = False
    """Emit what a call is about to change, if the user was not shown that in a question."""
    why_no_undo: Callable[[], Awaitable[str]] | None = None
    """Says why a sandboxed command could not be undone, if so. It then needs approval."""

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        use = use_of(pending)
        permit = await self._get_permit(pending, use)
        if permit.edited is not None:
            return await self._run_edited(pending, permit.edited, proceed)
        context = self._context(pending, use, permit.approved_by)
        if self.shows_previews and permit.approved_by != "user" and pending.tool.mutates:
            with suppress(Exception):  # The call itself will report what is wrong with it.
                if preview := await _preview(use, context):
                    await pending.turn.emit(ToolPreview(id=pending.call.id, text=preview))
        return await proceed(pending.permit(context, permit.approved_by))

    async def _get_permit(self, pending: PendingCall, use: ToolUse) -> _Permit:
        """Raises DeniedError, or stops the turn, unless the call may run."""
        decision = await self._decide(pending, use)
        if self._take_earlier_approval(pending):
            return _Permit("user")
        if decision.action != "ask":
            with calling(self._context(pending, use, None)):  # `confirm` is restricted too.
                if not await _needs_approval(use):
                    return _Permit()
        if decision.action == "approve":
            return _Permit(decision.approved_by)
        async with self.approvals.question_lock:
            decision = await self._decide(pending, use)  # An earlier answer may cover it now.
            if decision.action == "approve":
                return _Permit(decision.approved_by)
            return await self._ask(pending, use, decision)

    async def _decide(self, pending: PendingCall, use: ToolUse) -> Decision:
        """Raises DeniedError if that is the decision."""
        standing = self._standing(pending)
        decision = await _decision_of(self.policy, use, standing)
        may_lose_files = decision.approved_by == "sandbox" and not self.policy.plan
        if may_lose_files and self.why_no_undo and (reason := await self.why_no_undo()):
            decision = await _decision_of(replace(self.policy, asks_in_sandbox=True), use, standing)
            if decision.action != "deny":
                decision = replace(decision, reason=reason)
        if decision.action == "deny":
            raise DeniedError(decision.reason)
        if pending.hook_decision in ("ask", "defer"):
            return Decision("ask", decision.reason, is_forced=True)
        return decision

    def _take_earlier_approval(self, pending: PendingCall) -> bool:
        """Whether this very call has waited, and the user has approved it since."""
        if not _is_direct(pending):
            return False
        return self.approvals.approved.pop(pending.call.id, None) == pending.arguments

    async def _ask(self, pending: PendingCall, use: ToolUse, decision: Decision) -> _Permit:
        approvals = self.approvals
        if self.policy.deny_others:
            raise DeniedError("No rule of the user's allows this call, and all others are denied.")
        preview = await _preview(use, self._context(pending, use, "user"))
        request = _request(pending.call.id, use, decision, preview)
        obstacle = _why_it_cannot_wait(pending) if approvals.defer else ""
        must_wait = not approvals.ask or pending.hook_decision == "defer"
        if approvals.defer and must_wait and not obstacle:
            await approvals.defer(request)
        if not approvals.ask:
            self._refuse_unasked(use, decision, obstacle)
        answer = await approvals.ask(request)
        approvals.accept(request, answer)
        return _Permit("user", None if answer.arguments == use.arguments else answer.arguments)

    def _refuse_unasked(self, use: ToolUse, decision: Decision, obstacle: str) -> NoReturn:
        name = use.tool.name
        remedy = obstacle or _remedy(name, decision)
        parts = [f"{name} needs approval, and did not run.", decision.reason, remedy]
        self.approvals.inform(" ".join(filter(None, parts)))
        message = f"{name} needs the user's approval, and nobody is there to give it. {obstacle}"
        raise (UnapprovedError if use.may_change_things else DeniedError)(message.strip())

    async def _run_edited(
        self, pending: PendingCall, arguments: Json, proceed: RunCall
    ) -> ToolMessage:
        """What the user wrote needs no second question, but hooks and `deny` still bind it."""
        call = Call(pending.call.id, pending.call.name, to_json(arguments))
        edited = replace(pending, call=call, hook_decision=None)
        if pending.review:
            edited = await pending.review(edited)
        use = use_of(edited)
        await self._decide(edited, use)
        result = await proceed(edited.permit(self._context(edited, use, "user"), "user"))
        note = f"The user edited this call before it ran. It ran with {edited.call.arguments}"
        return result.with_note("edited", note)

    def _standing(self, pending: PendingCall) -> Standing:
        return Standing(
            answers=[parse_rule(rule) for rule in self.approvals.granted],
            typed_urls=self.approvals.typed_urls,
            hook_allows=pending.hook_decision == "allow",
        )

    def _context(
        self, pending: PendingCall, use: ToolUse, approved_by: Approver | None
    ) -> CallContext:
        restrictions = self.policy.restrictions(use, approved_by, self._standing(pending))
        return replace(pending.context, restrictions=restrictions)


def use_of(pending: PendingCall) -> ToolUse:
    context = pending.context
    return ToolUse(
        pending.tool,
        pending.arguments,
        pending.keywords,
        context.environment,
        context.saved_results,
    )


async def _decision_of(policy: Policy, use: ToolUse, standing: Standing) -> Decision:
    if use.tool.command:  # Checking a line can take a look at many files.
        return await threads.in_thread(lambda: policy.decide(use, standing))
    return policy.decide(use, standing)


def _is_direct(pending: PendingCall) -> bool:
    return not (pending.is_nested or pending.turn.is_subagent)


def _why_it_cannot_wait(pending: PendingCall) -> str:
    if not _is_direct(pending):
        return MAKE_IT_DIRECTLY
    if redact(pending.call.arguments) != pending.call.arguments:
        return "A call whose arguments hold a key cannot wait for approval, since no key is saved."
    return ""


async def _needs_approval(use: ToolUse) -> bool:
    confirm = use.tool.confirm
    return bool(await threads.call(confirm, use.keywords) if callable(confirm) else confirm)


async def _preview(use: ToolUse, context: CallContext) -> str:
    """Empty for a file that may not be read, since a diff would show what it holds."""
    if not use.tool.preview or not all(map(context.restrictions.may_read, use.written)):
        return ""
    with calling(context):
        return str(await threads.call(use.tool.preview, use.keywords))


def _request(call_id: str, use: ToolUse, decision: Decision, preview: str) -> ApprovalRequest:
    links = [
        f"{name} leads to {real}."
        for name, real in use.real_paths.items()
        if str(real) != os.path.normpath(use.environment.path(name))
    ]
    return ApprovalRequest(
        call_id=call_id,
        tool=use.tool.name,
        arguments=use.arguments,
        preview=preview,
        warning=" ".join(filter(None, [*links, decision.reason])),
        rules=decision.suggested_rules,
        editable=use.tool.command,
        real_path=str(next(reversed(use.real_paths.values()), "")),
    )


def _remedy(name: str, decision: Decision) -> str:
    """What would let such a call run with nobody there."""
    if decision.is_forced:
        return advice(
            command="A rule or a hook asks for a person: add --wait-for-approval, or use the chat.",
            api="A rule or a hook asks for a person: pass `approve`.",
        )
    rules = list(decision.suggested_rules) or [decision.own_rule or name]
    flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in rules)
    return advice(
        command=f"Add {flags}{'' if decision.own_rule else ' or --yes'}.",
        api=f"Pass allow={rules} or `approve`.",
    )
