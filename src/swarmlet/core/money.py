"""Formats costs for people."""


def format_dollars(amount: float) -> str:
    return f"${amount:,.4f}" if amount < 0.1 and amount != round(amount, 2) else f"${amount:,.2f}"


def format_spend(known_usd: float, unpriced_count: int) -> str:
    """Format a sum of costs, of which `unpriced_count` are unknown and must not read as zero."""
    if not unpriced_count:
        return format_dollars(known_usd)
    return f"{format_dollars(known_usd)} + {unpriced_count:,} unknown" if known_usd else "Unknown"
