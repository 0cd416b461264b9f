"""The table of operating points, as the command and the console show it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent.terminal import format_kappa, format_percent

if TYPE_CHECKING:
    from agent.models.operating_point import OperatingPoint
    from inference.validation_report import DenseMetrics

HEADER = ("Threshold", "Sensitivity", "Specificity", "Called dense", "Linear kappa")


def operating_point_rows(points: Sequence["OperatingPoint"], current: float) -> list[list[str]]:
    return [
        [
            f"{each.threshold:g}{' (now)' if each.threshold == current else ''}",
            format_sensitivity(each.dense),
            format_percent(each.dense.specificity),
            format_percent(each.called_dense),
            format_kappa(each.kappa),
        ]
        for each in points
    ]


def format_sensitivity(dense: "DenseMetrics") -> str:
    interval = dense.sensitivity_interval
    return format_percent(dense.sensitivity) + (
        " ({:.0%} to {:.0%})".format(*interval) if interval else ""
    )
