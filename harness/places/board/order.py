"""The order in which to spend scarce runs."""

from collections import Counter
from collections.abc import Sequence

from harness.core.variant import Variant, split_name
from harness.places.records import Records


def by_estimate(records: Records, variants: Sequence[Variant]) -> list[Variant]:
    """Each family's newest version before older ones.

    Among those, the emulator's counts decide: fewer launches, then fewer instructions.
    """
    newer: Counter[str] = Counter()
    keys = {}
    for variant in sorted(variants, key=lambda each: -split_name(each.name)[1]):
        family = split_name(variant.name)[0]
        counted = (
            [case.counts for case in check.cases if case.benchmark and case.counts]
            for check in records.evidence(variant)
        )
        counts = next(filter(None, counted), [])
        launches = sum(each.launches + each.torch_ops for each in counts)
        instructions = sum(each.wave_instructions for each in counts)
        keys[variant.name] = (newer[family], not counts, launches, instructions, variant.name)
        newer[family] += 1
    return sorted(variants, key=lambda variant: keys[variant.name])
