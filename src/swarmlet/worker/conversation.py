"""Runs a harness's turns: the task's prompt, then steering messages, and one reminder to finish the task."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Never

from swarmlet.worker import prompt
from swarmlet.worker.harnesses.base import Harness, TurnActivity, TurnResult
from swarmlet.worker.steering import SteeringInbox
from swarmlet.worker.usage_reporter import UsageReporter
from swarmlet.worker.waiting import wait_for_first

_CHECK_INTERVAL_SECONDS = 0.25
_MAX_UNREPORTED_TOOL_CALLS = 20
"""Some agents report usage only when a turn ends. Under a cost limit, a turn is ended after this many tool calls."""


@dataclass(frozen=True)
class Conversation:
    harness: Harness
    inbox: SteeringInbox
    usage_reporter: UsageReporter
    is_task_running: Callable[[], Awaitable[bool]]
    defer_until_answer: Callable[[str], Awaitable[bool]]
    """Given the agent's last message, defers the task if the agent has asked a person. Returns whether it did."""

    async def run(self, task_prompt: str) -> TurnResult:
        """Return the result of the last turn."""
        await self.inbox.load_messages()
        first_prompt = "\n\n".join(filter(None, [task_prompt, await self.inbox.take_prompt()]))
        if not self.harness.can_continue:
            return await self.harness.run_turn(first_prompt)
        return await wait_for_first(self._run_turns(first_prompt), self.inbox.run_receive_loop())

    async def _run_turns(self, turn_prompt: str) -> TurnResult:
        harness, diagnostic = self.harness, None
        reminders = iter([prompt.REMINDER.format(id=harness.job.task_id)])
        while True:
            harness.activity = TurnActivity()
            result = await wait_for_first(harness.run_turn(turn_prompt), self._watch_turn())
            await self._report_changes()
            if was_interrupted := harness.activity.is_interrupted:
                result = TurnResult()
            result.diagnostic = diagnostic = result.diagnostic or diagnostic
            if result.error or not await self.is_task_running() or harness.is_stopped:
                return result
            turn_prompt = await self.inbox.take_prompt() or (prompt.CONTINUE if was_interrupted else "")
            if not (turn_prompt or await self.defer_until_answer(result.last_message or "")):
                turn_prompt = next(reminders, "")
            if not turn_prompt:
                return result

    async def _report_changes(self) -> None:
        await self.inbox.mark_delivered(self.harness.read_message_ids)
        await self.usage_reporter.report_change(self.harness)

    async def _watch_turn(self) -> Never:
        harness, activity = self.harness, self.harness.activity
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
            await self._report_changes()
            # Before the model's first output, an interrupted agent may not have stored the turn's prompt.
            if not activity.has_output or activity.is_interrupted or harness.is_stopped:
                continue
            if self.inbox.unread_messages:
                await harness.deliver_messages(list(self.inbox.unread_messages.values()))
            max_count = _MAX_UNREPORTED_TOOL_CALLS * (1 if activity.is_between_tool_calls else 2)
            if activity.unreported_tool_call_count >= max_count and await self.usage_reporter.send_report(harness):
                await harness.interrupt_turn()
