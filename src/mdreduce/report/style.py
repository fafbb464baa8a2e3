"""The look of the figures: matplotlib's defaults, then ours, then the user's."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.colors import to_rgb
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler

from mdreduce.core.errors import InputError, suggest
from mdreduce.report.captions import Style

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
MODEL, CONTRAST = "C0", "C1"
HOUSE: dict[str, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.xmargin": 0.02,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.07,
    "figure.figsize": (7.0, 4.0),  # Two journal columns wide. The height follows from the panels.
    "font.size": 8.5,
    "legend.columnspacing": 1.0,
    "legend.frameon": False,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "savefig.dpi": 200,
    "xtick.major.width": 0.6,
    "xtick.minor.width": 0.4,
    "ytick.major.width": 0.6,
    "ytick.minor.width": 0.4,
}
# No style may turn a name into TeX, or have the panels laid out again for each file.
FORCED: dict[str, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}
# Tried in turn, where installed, for letters that the style's font lacks.
SPARE_FONTS = [
    "DejaVu Sans",
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "Droid Sans Fallback",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
    "Microsoft YaHei",
]


@contextmanager
def styled(style: Style) -> Iterator[None]:
    """Draw in the given styles, whatever the caller's settings are, and put those back afterwards."""
    font_log = logging.getLogger("matplotlib.font_manager")
    with mpl.rc_context():
        matplotlib.style.use(["default", HOUSE])
        for name in style:
            try:
                matplotlib.style.use(name)
            except (OSError, UnicodeError):
                raise InputError(
                    f"style: {str(name)!r} is neither a readable style file nor one of matplotlib's styles. "
                    + suggest(str(name), matplotlib.style.available)
                ) from None
        installed = {font.name for font in fontManager.ttflist}
        fonts = [*mpl.rcParams["font.family"], *(font for font in SPARE_FONTS if font in installed)]
        matplotlib.style.use([FORCED, {"font.family": fonts}])
        font_log.addFilter(_not_about_spare_fonts)
        try:
            yield
        finally:
            font_log.removeFilter(_not_about_spare_fonts)


def _not_about_spare_fonts(record: logging.LogRecord) -> bool:
    """Hide matplotlib's complaints that a spare font has no bold face: the user never asked for that font."""
    return not any(font in record.getMessage() for font in SPARE_FONTS)


def check_style(style: Style) -> None:
    """Raise InputError unless each entry is a style's name or file."""
    with styled(style):
        pass


def grey(strength: float) -> tuple[float, float, float]:
    """A colour between the panel's (0) and the text's (1), so that dark styles work too."""
    paper = mpl.rcParams["axes.facecolor"]
    ends = zip(to_rgb("white" if paper == "none" else paper), to_rgb(mpl.rcParams["text.color"]), strict=True)
    red, green, blue = (back + strength * (ink - back) for back, ink in ends)
    return red, green, blue
