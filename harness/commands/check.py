"""`harness check`: is each file right, by one place and by all that is known from the others."""

from collections.abc import Sequence

from harness.core.assessment import Assessment
from harness.core.variant import Variant
from harness.places.context import Context
from harness.places.place import Place
from harness.places.records import assess


def check_variants(
    context: Context, place: Place, variants: Sequence[Variant], fresh: bool = False
) -> Assessment:
    return assess(context, place, variants, place.check(variants, fresh))
