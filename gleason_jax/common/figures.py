"""Figures as a reader sees them. Each is rounded once, from its exact value, and never to a nothing or an all."""


def format_percent(percent: float) -> str:
    """A share, in whole percents."""
    return "<1%" if 0 < percent < 1 else ">99%" if 99 < percent < 99.999 else f"{percent:.0f}%"


def format_probability(probability: float) -> str:
    """A share can be all or none, but a model is never certain."""
    return format_percent(min(max(100 * probability, 0.5), 99.5))


def format_area(mm2: float) -> str:
    return "<0.01" if 0 < mm2 < 0.005 else f"{mm2:.2f}" if 0 < mm2 < 0.995 else f"{mm2:.1f}"


def format_length(mm: float) -> str:
    return "<0.1" if 0 < mm < 0.05 else f"{mm:.1f}"
