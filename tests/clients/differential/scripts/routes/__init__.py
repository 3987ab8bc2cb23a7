"""Scripts that each take one route of the HTTP API through every caller and every kind of object.

The seed counts through the routes, so that a run of `len(ROUTES)` scripts leaves none out.
"""

from ...script import Dice, Script
from . import reads, writes

ROUTES = [*reads.ROUTES, *writes.ROUTES]


def generate(seed: int) -> Script:
    return ROUTES[seed % len(ROUTES)].script(Dice(seed))
