"""No regulariser. It accepts `beta` all the same, so that one sweep covers every choice."""


def build() -> None:
    return None
