"""The one list of column names. Each tuple holds a column's names, and a table's column is the first that it has."""

import re
import unicodedata


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


SLIDE_FILE = _names("slide patch image slide_path slide_file image_path file_path path file filename wsi")
SLIDE_ID = _names("slide_id image_id slide_name image_name")
SLIDE = (*SLIDE_FILE, *SLIDE_ID)
CASE = _names(
    "case case_id patient patient_id case_number case_no case_name patient_number patient_no "
    "accession accession_number accession_no"
)
MPP = _names("mpp microns_per_pixel um_per_pixel um_px pixel_size")
STAIN = _names("stain staining stain_type")
CORES = _names("cores n_cores num_cores number_of_cores no_of_cores core_count")
CORE_NAME = _names("core core_id core_no core_number core_name core_label")
# Core 1 on the left is not core 1 on the right.
CORE_PLACE = _names(
    "side laterality site biopsy_site location zone region sextant target specimen part jar container block"
)
SITE = _names("site data_provider center centre")
READER = _names("reader pathologist rater")
SPLIT = ("split",)
LABEL = ("label",)
ANNOTATION = _names("annotation annotations annotation_file annotation_path")
MASK = _names("mask mask_file mask_path")

# A bare digit means another thing under each of these.
GRADE = ("grade",)
GRADE_GROUP = _names("grade_group isup_grade isup gg isup_grade_group isup_group gleason_grade_group grade_isup")
GLEASON_SCORE = _names("gleason_score gleason gs gleason_sum gleason_grade")
PRIMARY, SECONDARY = (
    _names(f"gleason_{rank} {rank}_gleason {rank}_pattern {rank}_gleason_pattern gleason_{rank}_pattern {rank}")
    for rank in ("primary", "secondary")
)
GRADES = (*GRADE, *GRADE_GROUP, *GLEASON_SCORE, *PRIMARY, *SECONDARY)

_WITH_ONE_NAME = _names(
    "mask_scheme outline_quality case_grade diagnosis x y size gp3_pct gp4_pct gp5_pct assisted truth experience "
    "tumor_grade"
)
KNOWN = frozenset().union(
    SLIDE,
    CASE,
    MPP,
    STAIN,
    CORES,
    CORE_NAME,
    CORE_PLACE,
    SITE,
    READER,
    SPLIT,
    LABEL,
    ANNOTATION,
    MASK,
    GRADES,
    _WITH_ONE_NAME,
)

_BY_LETTERS = {name.replace("_", ""): name for name in KNOWN}
_UNIT = re.compile(r"[(\[](um|microns?|px|pixels?)((/| per )(px|pixel))?[)\]]")


def column_name(header: str) -> str:
    """A header in lower case with underscores. `Case ID`, `CaseID` and `case-id:` all give `case_id`."""
    plain = unicodedata.normalize("NFKC", header).lower().strip()
    letters = _UNIT.sub("", plain.replace("\N{GREEK SMALL LETTER MU}", "u")).replace("%", "pct")
    return _BY_LETTERS.get(re.sub(r"[\W_]", "", letters)) or re.sub(r"[\s-]+", "_", plain)
