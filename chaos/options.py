"""What the options of the two commands share."""


def positive(text):
    if not 0 < (number := float(text)) < float("inf"):
        raise ValueError
    return number
