"""The options that say what a rule aims at, for the commands that price or fit one."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from fl_fair.cli.arguments import number
from fl_fair.core.goal import OBJECTIVES, OPTIONS, Confidence, Goal, goal_of


def add_goal_arguments(parser: ArgumentParser, *, fitting: bool = False) -> None:
    add = parser.add_argument_group("the fix").add_argument
    add(
        "--objective",
        choices=OBJECTIVES,
        help="what it keeps or maximises (default: volume, today's share of favourable decisions)",
    )
    add("--volume", type=number, metavar="SHARE", help="another share of favourable decisions")
    add(
        "--cost-ratio",
        type=number,
        metavar="R",
        help="a wrongly unfavourable decision costs R times a wrongly favourable one",
    )
    if not fitting:
        return
    add(
        "--confidence",
        type=confidence,
        default="auto",
        metavar="SHARE",
        help="that the budgets hold on new people, or none (default: 0.95, or what the rows carry)",
    )
    add(
        "--deterministic",
        action=BooleanOptionalAction,
        default="auto",
        help="insist on plain thresholds, or allow lots (default: lots only if they save much)",
    )


def goal_in(given: Namespace) -> Goal:
    return goal_of(**{name: getattr(given, name) for name in OPTIONS if name in given})


def confidence(text: str) -> Confidence:
    """A share, or `None` for no margin. argparse shows this function's name in its errors."""
    if text.lower() in ("none", "null"):
        return None
    return "auto" if text.lower() == "auto" else number(text)
