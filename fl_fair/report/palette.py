"""The colours, the same in every figure, page and terminal. The hues are Okabe and Ito's."""

BLUE = "#0072b2"
SKY = "#56b4e9"
GREEN = "#009e73"
ORANGE = "#e69f00"
VERMILION = "#d55e00"
PURPLE = "#cc79a7"

INK = "#1c2430"
MUTED = "#5b6675"
FAINT = "#aab2bd"
RULE = "#e3e7ec"

# By the name of the figure.
COLOURS = {
    "unique": BLUE,
    "redundant": ORANGE,
    "masked": GREEN,
    "global_disparity": INK,
    "local_disparity": PURPLE,
    "accuracy": INK,
    "model": VERMILION,
    "noise": FAINT,
}

# For things with no colour of their own, such as methods. Markers tell them apart in print.
SERIES = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK, FAINT)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "h")
