"""Numbers as a reader wants them."""

from __future__ import annotations


def figure(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:.1f}" if rounded >= 10 else f"{rounded:.2f}"


def time_unit(nanoseconds: float) -> tuple[float, str]:
    return (1e6, "ms") if nanoseconds >= 1e6 else (1e3, "µs") if nanoseconds >= 1e5 else (1, "ns")


def duration(nanoseconds: float) -> str:
    size, unit = time_unit(nanoseconds)
    return f"{figure(nanoseconds / size)} {unit}"
