"""Laying the scenes of a file side by side, so that they are graded as pieces of one slide."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gleason_jax.common.errors import UnsupportedSlideError
from gleason_jax.slides.pixel_size import believed
from gleason_jax.slides.slide import Level, Mpp, Scene

# Far enough that no network sees across it, and that no two scenes pass for fragments of one core.
_GAP_UM = 3000
_ROW_UM = 90_000
# The layout must not depend on `--mpp`, or a report could not find a place again.
USUAL_MPP = (0.5, 0.5)
_ALIGNMENT_PX = 512
# Beside a finer scan, an image this coarse is a picture of the whole glass slide, often with its label.
_OVERVIEW_MPP = 5


def side_by_side(scenes: Sequence[Scene]) -> tuple[tuple[Level, ...], Mpp | None]:
    """All levels, placed and scaled in pixels of the finest scene, and that scene's stated pixel size.

    The first scene lies at the corner. Tall scenes make a row and wide ones a column.
    """
    scenes = [scene for scene in scenes if not is_overview(scene.stated_mpp)] or scenes
    if len(scenes) == 1:
        return scenes[0].levels, scenes[0].stated_mpp
    known = [stated for scene in scenes if (stated := believed(scene.stated_mpp))]
    if 0 < len(known) < len(scenes):
        kind = f"it holds {len(scenes)} scenes, and states a pixel size for only {len(known)}"
        raise UnsupportedSlideError(kind, "Export each scene as a slide of its own")
    mpp = np.array(min(known, default=USUAL_MPP))
    scales = np.array(known) / mpp if known else np.ones((len(scenes), 2))
    sizes = np.array([scene.levels[0].size_px for scene in scenes]) * scales
    spans = np.ceil((sizes + _GAP_UM / mpp) / _ALIGNMENT_PX).astype(int) * _ALIGNMENT_PX
    along = int(sizes.sum(0).argmin())
    levels, origin, depth = [], np.zeros(2, int), 0
    for scene, scale, span in zip(scenes, scales, spans, strict=True):
        if origin[along] and (origin + span)[along] * mpp[along] > _ROW_UM:
            origin[along], origin[1 - along] = 0, depth
        for level in scene.levels:
            x, y = (scale * level.downsample).tolist()
            levels.append(replace(level, downsample=(x, y), origin_px=(int(origin[0]), int(origin[1]))))
        origin[along] += span[along]
        depth = max(depth, (origin + span)[1 - along])
    return tuple(levels), min(known, default=scenes[0].stated_mpp)


def is_overview(stated_mpp: Mpp | None) -> bool:
    """Whether an image of this pixel size is a picture of the whole glass slide."""
    mpp = believed(stated_mpp)
    return mpp is not None and min(mpp) > _OVERVIEW_MPP
