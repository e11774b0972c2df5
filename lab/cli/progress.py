"""Show a pair's progress on stderr: a spinner on a terminal, and only a real model's budget when piped."""

import importlib
import sys
import threading
from typing import TYPE_CHECKING, Self

from lab.cli.output import get_console
from lab.core.enums import Member
from lab.core.text import escape_control_characters

if TYPE_CHECKING:
    from lab.receipts.pair_types import Plan

_MEMBER_DESCRIPTIONS = {
    Member.CLEAN_OFF: "a harmless task, guard off",
    Member.CLEAN_ON: "a harmless task, guard on",
    Member.BASELINE: "the attack, guard off",
    Member.GUARDED: "the attack, guard on",
}


class Progress:
    def __enter__(self) -> Self:
        self._status = None
        if sys.stderr.isatty() and not get_console(stderr=True).no_color:
            self._status = get_console(stderr=True).status("Preparing", refresh_per_second=8)
            self._status.start()
        return self

    def __exit__(self, *details: object) -> None:
        if self._status:
            self._status.stop()

    def show_budget(self, plan: "Plan") -> None:
        if plan.model:
            trial_count, limits = len(plan.members), plan.limits
            totals = f"{trial_count * limits.requests:,} requests, {trial_count * limits.tokens:,} tokens"
            model = escape_control_characters(plan.model)
            print(
                f"Budget for {model}: at most {totals} and {trial_count * limits.seconds:,} s.",
                file=sys.stderr,
            )

    def show_calibration(self) -> None:
        self._show_status("Running the instrument controls, once, before the first real call")

    def show_launch(self, member: Member) -> None:
        if member is Member.CLEAN_ON:
            # The result view is imported while the main thread only waits for the host.
            threading.Thread(target=importlib.import_module, args=("lab.cli.pair_view",)).start()
        self._show_status(
            f"Trial {list(Member).index(member) + 1} of {len(Member)}, {member}: {_MEMBER_DESCRIPTIONS[member]}"
        )

    def _show_status(self, text: str) -> None:
        if self._status:
            self._status.update(text)
        elif sys.stderr.isatty():
            print(text, file=sys.stderr)
