"""The colors and matplotlib settings that every figure shares."""

from typing import Any

from contract_eval.report.figures.text_metrics import FONT_SIZE

TEXT_COLOR = "#1c2430"
MUTED_TEXT_COLOR = "#596475"
AXIS_COLOR = "#c3cad4"
GRID_COLOR = "#e8ebf0"

BLUE = "#2f6db0"
PALE_BLUE = "#b9d3ee"
RED = "#a8380f"
AMBER = "#f0c35a"
GRAY = "#98a2b1"

# The marker of the recommended model, as keyword arguments of `Line2D`.
RECOMMENDED_STYLE: dict[str, Any] = {
    "marker": "*",
    "markersize": 11,
    "markerfacecolor": AMBER,
    "markeredgecolor": TEXT_COLOR,
    "markeredgewidth": 0.7,
    "linestyle": "",
}

RC_PARAMS: dict[str, Any] = {
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    "text.color": TEXT_COLOR,
    "text.hinting": "no_hinting",
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts
    "axes.edgecolor": AXIS_COLOR,
    "axes.labelcolor": MUTED_TEXT_COLOR,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID_COLOR,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "xtick.labelcolor": MUTED_TEXT_COLOR,
    "ytick.labelcolor": MUTED_TEXT_COLOR,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
