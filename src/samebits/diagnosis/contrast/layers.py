"""Sums up a trail layer by layer: where error is introduced, and where it is only amplified."""

from collections.abc import Hashable
from itertools import groupby, takewhile

from samebits.diagnosis.contrast.numerics import introduces, own_error
from samebits.diagnosis.origin import Stretch, Trail
from samebits.report.result import Layer

_MAX_LAYERS = 2000
_AMPLIFIES = 3
_AMPLIFIES_IN_SAMPLES = 100


def layers_of(trail: Trail, position: int) -> list[Layer]:
    """Of the forward pass, and of the backward pass too if that is where the difference begins."""
    differing = [stretch for stretch in trail.stretches if stretch.pair]
    if not differing:
        return []
    in_backward = differing[0].place.backward
    differing = list(takewhile(lambda stretch: stretch.place.backward == in_backward, differing))
    equal = [
        Stretch(([one], [other]), 0.0, None)
        for one, other in trail.alignment.pairs()
        if one.position == position
        and one.place.module
        and one.number < differing[0].ops[0][-1].number
        and not trail.alignment.differs(0, one)
    ]
    reached = set(map(id, differing))
    layers: list[Layer] = []
    for _, group in groupby([*equal, *differing], key=_layer_of):
        stretches = list(group)
        before = max((layer.gap for layer in layers[-3:]), default=0.0)
        layers.append(_layer(stretches, [stretch for stretch in stretches if id(stretch) in reached], before))
        if len(layers) == _MAX_LAYERS:
            break
    return layers


def _layer_of(stretch: Stretch) -> Hashable:
    place = stretch.ops[0][-1].place
    return place.module, place.site, place.backward


def _layer(stretches: list[Stretch], differing: list[Stretch], before: float) -> Layer:
    last = stretches[-1].ops[0][-1]
    place, gap = last.place, stretches[-1].gap or 0.0
    name = f"{place.module} ({place.op})" if place.module else place.op
    errors = [own_error([op for stretch in stretches for op in stretch.ops[side]]) for side in (0, 1)]
    file, line = (place.site.file, place.site.line) if place.site else (None, None)
    layer = Layer(
        name + ", backward" * place.backward, place.op, file, line, gap, (errors[0], errors[1]), "equal"
    )
    if differing and last.op.detail:
        inherited = differing[0].inherited or 0.0
        is_own = any(map(introduces, differing)) and gap > 2 * inherited
        layer.role = "introduces" if is_own else "amplifies" if gap > _AMPLIFIES * inherited else "carries"
    elif differing:
        layer.gap = gap = max(stretch.gap or 0.0 for stretch in differing)
        grows = before and gap > _AMPLIFIES_IN_SAMPLES * before
        layer.role = "introduces" if differing[0].inherited is None else "amplifies" if grows else "carries"
    return layer
