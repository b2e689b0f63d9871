"""Selects what is placed under the camera of a simulated line."""

from dataclasses import dataclass

FEED_MIXED, FEED_EMPTY, FEED_TARGET_ON_BELT, FEED_TARGET_HANDHELD = ":mixed", ":empty", ":target_lying", ":target_held"


@dataclass
class FeedSelector:
    """Any thread may set `selection` to a FEED_* constant, or to a variety name to feed only that variety."""

    varieties: tuple[str, ...]
    selection: str = FEED_MIXED

    @property
    def choices(self) -> tuple[str, ...]:
        return (FEED_MIXED, *self.varieties, FEED_EMPTY, FEED_TARGET_ON_BELT, FEED_TARGET_HANDHELD)
