"""A `Site` as steps carry it: as text, which each end makes or reads only once."""

import weakref
from functools import lru_cache
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from hillclimbd.model.run import Site

_SITES_IN_USE = 64

# By identity, since a site holds lists and so has no hash.
_texts: dict[int, str] = {}
_parse = lru_cache(_SITES_IN_USE)(Site.model_validate_json)


def _as_text(site: Site) -> str:
    if id(site) not in _texts:
        _texts[id(site)] = site.model_dump_json()
        weakref.finalize(site, _texts.pop, id(site))
    return _texts[id(site)]


def _as_site(value: Site | str) -> Site:
    return value if isinstance(value, Site) else _parse(value)


CarriedSite = Annotated[Site, PlainValidator(_as_site), PlainSerializer(_as_text)]
