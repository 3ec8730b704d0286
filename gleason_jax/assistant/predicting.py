"""Patches from files to tables of patches and cases, with a picture of each patch's maps."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gleason_jax.assistant.case_call import predict_case
from gleason_jax.assistant.explaining import Explainer, Explanation
from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.common.files import replacing
from gleason_jax.common.locations import Location, full_name, locate
from gleason_jax.common.vocabulary import CLASSES, NOT_A_DEVICE
from gleason_jax.results.plans import slide_key
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.tables import name_key, write_table

_TINT, _PANEL_PX, _CAPTION_PX = (0, 230, 118), 384, 26


def predict_files(
    explainer: Explainer,
    requests: Sequence[SlideRequest],
    out: Path,
    vote: bool,
    on_progress: Callable[[int, int], None],
) -> tuple[list[dict], list[dict]]:
    """Writes `patches.csv`, `cases.csv` and the patches' maps under `out`, and returns the rows of the two tables.

    A patch belongs to the case that its table names, or else to its folder.
    """
    if out.exists() and any(out.iterdir()):
        raise UsageError(f"{out} is not empty. Choose another --out.")
    patches, by_case = [], defaultdict[str, list[dict[str, float] | None]](list)
    first_with: dict[tuple[str, bytes], str] = {}
    columns = [f"p_{name}" for name in explainer.classes]
    for request, case in zip(requests, _case_names(requests), strict=True):
        row: dict = {"patch": str(request.path), "case": case}
        try:
            if request.stain and not request.is_stated_he:
                raise SlideError(f"The patch's stain is {request.stain}, not H&E.")
            with open_slide(request.path, request.fallback_mpp, request.mpp) as slide:
                found = explainer.explain_slide(slide)
        except SlideError as error:
            row |= {"status": "failed", "message": str(error).replace("The slide", "The patch")}
            by_case[case].append(None)
        else:
            row |= {"status": "predicted", "call": found.call, "maps": f"maps/{slide_key(request.path)}.jpg"}
            row |= dict(zip(columns, found.probabilities.values(), strict=True))
            picture = case, hashlib.sha256(found.pixels.tobytes()).digest()
            if picture in first_with:
                row["message"] = f"It is the same picture as {first_with[picture]}, and counts once in its case."
            else:
                first_with[picture] = row["patch"]
                by_case[case].append(found.probabilities)
            with replacing(out / row["maps"]) as scratch:
                draw_maps(found).save(scratch, quality=88)
        patches.append(row | {"model": explainer.model.label})
        on_progress(len(patches), len(requests))
    cases = [{"case": case, **_case_row(own, columns, vote)} for case, own in by_case.items()]
    write_table(out / "patches.csv", ("patch", "case", "status", "message", "call", *columns, "model", "maps"), patches)
    scores = ("gleason_score", "grade_group") if explainer.classes == CLASSES else ()
    write_table(out / "cases.csv", ("case", "call", *columns, "patches", "failed", "patches_disagree", *scores), cases)
    return patches, cases


def _case_names(requests: Sequence[SlideRequest]) -> list[str]:
    """Each patch's case, as it is first spelled. Folders are one case only if they are one folder."""
    spellings: dict[str | Location, str] = {}
    return [
        spellings.setdefault(name_key(request.case), request.case)
        if request.case
        else spellings.setdefault(locate(full_name(request.path.parent)), str(request.path.parent))
        for request in requests
    ]


def _case_row(patches: Sequence[dict[str, float] | None], columns: Sequence[str], vote: bool) -> dict:
    row: dict = {"patches": len(patches), "failed": patches.count(None)}
    if predicted := list(filter(None, patches)):
        case = predict_case(predicted, vote)
        row |= {"call": case.call or "tie", "patches_disagree": "yes" if case.patches_disagree else "no"}
        row |= dict(zip(columns, case.probabilities.values(), strict=True))
        if case.grade_group is not None:
            row |= {"gleason_score": case.gleason_score, "grade_group": case.grade_group}
    return row


def draw_maps(found: Explanation) -> Image.Image:
    """Draws the patch, and beside it one copy for each class, tinted by that class's map."""
    patch = Image.fromarray(found.pixels)
    scale = _PANEL_PX / max(patch.size)
    patch = patch.resize((round(patch.width * scale), round(patch.height * scale)), Image.Resampling.BICUBIC)
    page = Image.new("RGB", ((_PANEL_PX + 4) * (1 + len(found.maps)), patch.height + _CAPTION_PX), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    captions = [NOT_A_DEVICE, *(f"{name} {p:.0%}" for name, p in found.probabilities.items())]
    for place, (caption, values) in enumerate(zip(captions, (0 * found.maps[0], *found.maps), strict=True)):
        tinted, heat = patch.copy(), Image.fromarray((170 * values).astype(np.uint8))
        heat = heat.resize(patch.size, Image.Resampling.BICUBIC)
        tinted.paste(_TINT, (0, 0, *heat.size), heat)
        page.paste(tinted, (place * (_PANEL_PX + 4), 0))
        pen.text((place * (_PANEL_PX + 4) + 4, patch.height + 4), caption, "black", font)
    return page
