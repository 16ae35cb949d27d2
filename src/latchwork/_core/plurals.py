"""A number of things in words, for the command line and the dashboard alike."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
