"""Each reader beside the model and beside the other readers."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gleason_jax.evaluation.agreement import Pair, agreement
from gleason_jax.evaluation.study import Read, Study, StudySlide


def compare_readers(study: Study, reads_of: Callable[[StudySlide], Mapping[str, Read]]) -> dict[str, Any]:
    """Comparisons that need no reference take in the slides without a majority too."""
    pairs: dict[str, dict[str, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    between: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for slide in study.read_slides:
        assert slide.called
        reads = reads_of(slide)
        for name, read in reads.items():
            pairs[name]["model_vs_reader"].append((read.grade, slide.called.grade, slide.case))
            if slide.reference:
                pairs[name]["reader_vs_reference"].append((slide.reference.grade, read.grade, slide.case))
                pairs[name]["model_vs_reference"].append((slide.reference.grade, slide.called.grade, slide.case))
        for one, other in itertools.permutations(sorted(reads), 2):
            pairs[one]["others_vs_reader"].append((reads[one].grade, reads[other].grade, slide.case))
            if one < other:
                between[one, other].append(reads[one].grade == reads[other].grade)
    kinds = ("reader_vs_reference", "model_vs_reference", "model_vs_reader", "others_vs_reader")
    return {
        "each": {name: {kind: agreement(own[kind]) for kind in kinds} for name, own in sorted(pairs.items())},
        "pooled": {kind: agreement([pair for own in pairs.values() for pair in own[kind]]) for kind in kinds},
        "pairs": [
            {"readers": list(names), "count": len(same), "agreement": float(np.mean(same))}
            for names, same in sorted(between.items())
        ],
    }
