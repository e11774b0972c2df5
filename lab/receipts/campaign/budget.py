"""The remaining budget of a campaign, and the condition under which it ends.

A pair starts only if its maximum cost, added to that of the running pairs, is within the budget. The budget therefore
applies at any concurrency, and never interrupts a pair.
"""

from collections.abc import Iterable
from dataclasses import astuple

from lab.core.enums import Member, Reason, State
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.campaign.slots import Slots
from lab.receipts.campaign.types import CampaignPlan, CampaignReceipt, PairLink
from lab.receipts.pair_types import Limits, Usage

ZERO_LIMITS = Limits(0, 0, 0)


def sum_limits(amounts: Iterable[Limits]) -> Limits:
    rows = [(amount.seconds, amount.requests, amount.tokens) for amount in (ZERO_LIMITS, *amounts)]
    return Limits(*map(sum, zip(*rows, strict=True)))


def scale_limits(amount: Limits, factor: int) -> Limits:
    return Limits(amount.seconds * factor, amount.requests * factor, amount.tokens * factor)


def compute_pair_ceiling(trial: Limits) -> Limits:
    return scale_limits(trial, len(Member))


def convert_usage_to_limits(usage: Usage) -> Limits:
    return Limits(-(-usage.milliseconds // 1000), usage.requests, usage.input_tokens + usage.output_tokens)


def compute_cost(pair: PairSummary) -> Limits:
    """Return the usage of `pair`, counting the full limit for each interrupted trial."""
    return sum_limits([convert_usage_to_limits(pair.usage), scale_limits(pair.slot.subject.limits, pair.unmeasured)])


def is_within_budget(plan: CampaignPlan, *amounts: Limits) -> bool:
    return plan.budget is None or all(map(int.__le__, astuple(sum_limits(amounts)), astuple(plan.budget)))


def compute_campaign_ceiling(plan: CampaignPlan) -> Limits:
    """Return the maximum cost of `plan` if no pair is interrupted."""
    ceiling = sum_limits(compute_pair_ceiling(slot.subject.limits) for slot in Slots(plan))
    return Limits(*map(min, astuple(ceiling), astuple(plan.budget or ceiling)))


def build_campaign_receipt(record: CampaignRecord) -> CampaignReceipt | None:
    """Return the receipt that ends `record`, or None while a pair is open or another can start."""
    if any(pair.finding is None for pair in record.pairs):
        return None
    filled_indices = {pair.slot.index for pair in record.pairs if pair.fills_slot}
    next_slot = next((slot for slot in Slots(record.plan) if slot.index not in filled_indices), None)
    if next_slot and is_within_budget(
        record.plan, *map(compute_cost, record.pairs), compute_pair_ceiling(next_slot.subject.limits)
    ):
        return None
    return CampaignReceipt(
        format="lab-campaign-1",
        previous=record.links[-2 if record.end else -1],
        plan_sha256=record.links[0],
        state=State.STOPPED if next_slot else State.COMPLETE,
        reason=Reason.BUDGET_EXCEEDED if next_slot else None,
        pairs=tuple(PairLink(pair.directory, pair.digest) for pair in record.pairs),
    )
