"""Rendering of a chart as inline SVG, as SVG, PDF and PNG files, or as a matplotlib figure."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from contract_eval.data.files import write_atomically
from contract_eval.report.figures.layout import POINTS_PER_INCH, add_warning
from contract_eval.report.figures.style import RC_PARAMS

# Used, if installed, for characters that DejaVu Sans does not have.
_FALLBACK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Arial Unicode MS",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
    "Nirmala UI",
)
# None removes a metadata entry. Without timestamps, equal results give byte-identical files.
_METADATA_BY_FORMAT: dict[str, dict[str, Any]] = {
    "svg": {"Creator": None, "Date": None, "Format": None, "Type": None},
    "pdf": {"CreationDate": None},
    "png": {},
}
_NOTEBOOK_DPI = 144
_RC_PARAMS_LOCK = threading.Lock()  # matplotlib's settings are global to the process


class Chart(NamedTuple):
    """A figure that is drawn on demand.

    Attributes:
        name: The file stem, which is unique within a page.
        title: The heading on the page.
        caption: The explanation on the page.
        draw: Creates the figure.
        standalone_warnings: Sentences that are drawn on the figure when it is not on the page,
            which states them elsewhere.
    """

    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]
    standalone_warnings: Sequence[str] = ()


def draw_figure(chart: Chart) -> Figure:
    """Return `chart` as a new figure, which pyplot does not manage."""
    with _apply_chart_style(chart):
        figure = _draw_standalone(chart)
        figure.set_dpi(_NOTEBOOK_DPI)
        figure.draw_without_rendering()  # creates the ticks while the style applies
    return figure


def render_inline_svg(chart: Chart) -> Markup:
    """Return `chart` as an `<svg>` element that scales to fill its container.

    Text remains text, so the browser's fonts render it in any writing system.
    """
    buffer = io.StringIO()
    with _apply_chart_style(chart):
        figure = chart.draw()
        figure.savefig(buffer, format="svg", metadata=_METADATA_BY_FORMAT["svg"])
    width, height = figure.get_size_inches() * POINTS_PER_INCH
    # Remove the XML header and global style, and the group ids, which would repeat on a page.
    # matplotlib escapes "<" in text, so these patterns match only the tags that it wrote.
    _, _, body = buffer.getvalue().partition("</defs>")
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    opening_tag = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">')
    return opening_tag.format(width, height, chart.title) + Markup(body)


def save_chart(chart: Chart, output_directory: Path) -> list[Path]:
    """Write `chart` to `output_directory` as NAME.svg, NAME.pdf and NAME.png.

    Returns:
        The paths of the three files.

    Raises:
        InputError: A file cannot be written.
    """
    paths = []
    with _apply_chart_style(chart):
        figure = _draw_standalone(chart)
        for file_format, metadata in _METADATA_BY_FORMAT.items():
            path = output_directory / f"{chart.name}.{file_format}"
            with write_atomically(path) as temporary_path:
                figure.savefig(temporary_path, format=file_format, dpi=300, metadata=metadata)
            paths.append(path)
    return paths


def _draw_standalone(chart: Chart) -> Figure:
    figure = chart.draw()
    if chart.standalone_warnings:
        add_warning(figure, " ".join(chart.standalone_warnings))
    return figure


@contextmanager
def _apply_chart_style(chart: Chart) -> Iterator[None]:
    """Replace the caller's matplotlib settings for the duration of the context."""
    installed_fonts = set(fontManager.get_font_names())
    fallback_fonts = [name for name in _FALLBACK_FONTS if name in installed_fonts]
    rc_params: Any = {
        **RC_PARAMS,
        "font.family": ["DejaVu Sans", *fallback_fonts, "sans-serif"],
        "svg.hashsalt": chart.name,  # makes generated ids reproducible, and distinct by chart
    }
    with _RC_PARAMS_LOCK, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(rc_params)
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield
