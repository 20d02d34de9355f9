"""The hook that lets a call through only if the policy, or else the user, allows it."""

from contextlib import suppress
from dataclasses import replace

from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.errors import DeniedError
from agent_cli.events import Approver, ToolPreview
from agent_cli.messages import ToolMessage
from agent_cli.permissions.approval import ApprovalRequest, Approvals
from agent_cli.permissions.policy import Decision, Policy, text_argument
from agent_cli.system import threads
from agent_cli.tooling.context import CallContext, calling
from agent_cli.tooling.toolbox import BUNDLED
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class PermissionCheck(Hook):
    policy: Policy
    approvals: Approvals
    shows_previews: bool = False
    """Emit what a call is about to change, if the user was not shown that in a question."""

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        decision = self._decide(pending)
        if decision.action == "deny":
            raise DeniedError(decision.reason)
        context = replace(pending.context, restrictions=decision.restrictions)
        approved_by = None
        with calling(context):  # The tool's own `confirm` and `preview` are restricted too.
            if pending.hook_decision == "ask" or await _needs_approval(pending):
                approved_by, decision = await self._get_approval(pending, context)
                context = replace(context, restrictions=decision.restrictions)
            if self.shows_previews and approved_by != "user" and pending.tool.mutates:
                await _show_preview(pending, context)
        return await proceed(pending.permit(context, approved_by))

    def _decide(self, pending: PendingCall) -> Decision:
        return self.policy.decide(
            pending.tool, pending.keywords, self.approvals.granted, pending.context.saved_results
        )

    async def _get_approval(
        self, pending: PendingCall, context: CallContext
    ) -> tuple[Approver, Decision]:
        """Who approves the call, and the decision whose restrictions go with that approval."""
        decision = self._decide(pending)
        if approver := _approver_without_asking(pending, decision):
            return approver, decision
        async with self.approvals.question_lock:
            # The answer to an earlier question may cover this call now.
            decision = self._decide(pending)
            if approver := _approver_without_asking(pending, decision):
                return approver, decision
            preview = await _preview(pending, context)
            request = ApprovalRequest(
                call_id=pending.call.id,
                tool=pending.tool.name,
                arguments=pending.arguments,
                preview="\n".join(filter(None, [preview, decision.warning])),
                rules=() if pending.hook_decision == "ask" else decision.suggested_rules,
            )
            await self.approvals.require(request)
            return "user", decision


def _approver_without_asking(pending: PendingCall, decision: Decision) -> Approver | None:
    if pending.hook_decision == "ask" or decision.action == "deny":
        return None
    if decision.action == "approve":
        return decision.approved_by
    is_allowed_by_hook = pending.hook_decision == "allow" and not decision.only_user_approves
    return "hook" if is_allowed_by_hook else None


async def _needs_approval(pending: PendingCall) -> bool:
    confirm = pending.tool.confirm
    if callable(confirm):
        return bool(await threads.call(confirm, pending.keywords))
    return confirm


async def _show_preview(pending: PendingCall, context: CallContext) -> None:
    with suppress(Exception):  # The call itself will report what is wrong with it.
        if preview := await _preview(pending, context):
            await pending.turn.emit(ToolPreview(id=pending.call.id, text=preview))


async def _preview(pending: PendingCall, context: CallContext) -> str:
    tool = pending.tool
    if not tool.preview:
        return ""
    path = text_argument(tool, "path", pending.keywords)
    if path and tool.source == BUNDLED and tool.mutates:
        real = context.environment.real_path(path)
        if not context.restrictions.may_read(real):  # A diff would show what the file holds.
            return ""
    return str(await threads.call(tool.preview, pending.keywords))
