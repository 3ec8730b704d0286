"""Slides' URLs that differ only in what is not written down of them."""

from collections import defaultdict
from collections.abc import Sequence

from gleason_jax.common.locations import Location, Url
from gleason_jax.common.remote.file import versions
from gleason_jax.common.remote.versions import RemoteError


def told_apart(locations: Sequence[Location]) -> list[Location]:
    """The locations, with a name of its own for each URL that reads like another but is not shown to be that file.

    What looks like a signature may be what names the file, and to take two slides for one would lose a slide.
    """
    alike: dict[Url, dict[tuple[str, str], Url]] = defaultdict(dict)
    for url in locations:
        if isinstance(url, Url):
            alike[url][url.address, url.login] = url
    doubtful = {key: url for group in alike.values() if len(group) > 1 for key, url in group.items()}
    found = dict(zip(doubtful, versions(list(doubtful.values())), strict=True))
    renamed: dict[tuple[str, str], Url] = {}
    for group in alike.values():
        known = {found.get(key) for key in group}
        if len(group) > 1 and (len(known) > 1 or isinstance(known.pop(), RemoteError)):
            renamed |= {key: url.told_apart() for key, url in group.items()}
    return [renamed.get((one.address, one.login), one) if isinstance(one, Url) else one for one in locations]
