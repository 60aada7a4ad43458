"""The names of the axes of a row. Stages go by these names, and never by sizes."""

from collections.abc import Sequence

Axes = tuple[str, ...]

HEIGHT, WIDTH, CHANNEL, ENTRY = "height", "width", "channel", "entry"
VIEW = "@view"  # It comes first, and is served before time. Users call cameras "view" too.
OTHER = ""  # such as speakers or features
_MOST_CHANNELS = 4


def usual_axes(shape: Sequence[int | None]) -> Axes:
    """What the axes of a declared shape mean, unless they are named. None is a free size.

    Rows of two axes or more end in a picture's height and width, and then in up to four channels.
    But `(n, 2)` and `(n, 3)` are points.
    """
    last = shape[-1] if shape else 0
    if len(shape) >= 3 and last is not None and last <= _MOST_CHANNELS:
        return (OTHER,) * (len(shape) - 3) + (HEIGHT, WIDTH, CHANNEL)
    if len(shape) >= 3 or (len(shape) == 2 and (last is None or last >= _MOST_CHANNELS)):
        return (OTHER,) * (len(shape) - 2) + (HEIGHT, WIDTH)
    return (OTHER,) * len(shape)


def axes_after(axes: Axes, before: Sequence[int], shape: Sequence[int]) -> Axes:
    """The axes of rows that a user's code has changed from the shape `before` to `shape`."""
    if len(shape) != len(axes):
        return usual_axes(shape)
    if HEIGHT in axes and CHANNEL in axes and shape[axes.index(CHANNEL)] > _MOST_CHANNELS:
        return axes if shape == before else usual_axes(shape)  # The channels have moved.
    return axes
