"""`harness bench`: check the variants, then time those that have not failed against each other."""

from collections.abc import Sequence

from harness.core.assessment import Assessment
from harness.core.variant import Variant
from harness.places.context import Context
from harness.places.place import Effort, Place
from harness.places.records import assess


def bench_variants(
    context: Context, place: Place, variants: Sequence[Variant], effort: Effort, fresh: bool = False
) -> Assessment:
    checks, timings = place.time(variants, effort, fresh)
    return assess(context, place, variants, checks, timings)
