"""Shortening names by what tells them apart. The tab and the figures share this."""

import re
from collections import defaultdict
from collections.abc import Sequence

_TOKEN = re.compile(r"[^-_/ ,]+[-_/ ,]*|[-_/ ,]+")


def shorten(names: Sequence[str], limit: int) -> list[str]:
    """Names that differ still do. One that fits is left as it is."""
    plain = {name: "".join(char if char.isprintable() else " " for char in name) for name in names}
    long = [name for name, text in plain.items() if len(text) > limit]
    short = plain | dict(zip(long, _told_apart([plain[name] for name in long], limit), strict=True))
    holders = defaultdict(list)
    for name, text in short.items():
        holders[text].append(name)
    for text, sharing in holders.items():
        for number, name in enumerate(sharing if sharing[1:] else (), 1):
            short[name] = f"{text} ({number})"
    return [short[name] for name in names]


def _told_apart(names: list[str], limit: int) -> list[str]:
    """What all share goes first. Those that then look alike are told apart among themselves."""
    shortened = [_clipped(text, limit) for text in _without_shared(names, limit)]
    alike = defaultdict(list)
    for place, text in enumerate(shortened):
        alike[text].append(place)
    for places in (places for places in alike.values() if 1 < len(places) < len(names)):
        for place, text in zip(places, _told_apart([names[place] for place in places], limit), strict=True):
            shortened[place] = text
    return shortened


def _without_shared(names: list[str], limit: int) -> list[str]:
    if len(set(names)) < 2:
        return names
    tokens = [_TOKEN.findall(name) for name in names]
    shared = set.intersection(*map(set, tokens))
    texts = [re.sub("…+", "…", "".join("…" if each in shared else each for each in own)) for own in tokens]
    if len({_clipped(text, limit) for text in texts}) > 1:
        return texts
    # They differ within one long word.
    start = next(
        (place for place, chars in enumerate(zip(*names, strict=False)) if len(set(chars)) > 1),
        min(map(len, names)),
    )
    return ["…" + name[max(start - limit // 4, 0) :] for name in names]


def _clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: (limit - 1) // 2]}…{text[-(limit // 2) :]}"
