"""The names of columns, grades and stains that every command shares."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason_jax.common.errors import UsageError
from gleason_jax.tables import StatedGrade, column_name, columns, is_he, parse_grade, read_table, stated_grade
from gleason_jax.tables.grades import GRADE_GROUPS
from gleason_jax.training.data.source_tables import table_sources

SPELLINGS = {
    0: "0|0+0|0 + 0 = 0|Negative|benign|Benign.|non-tumor|Non tumour|no cancer|No evidence of malignancy|GG0|normal"
    "|negative for carcinoma|benign prostatic tissue|non_tumor|nontumor|benign (0+0)",
    1: "1|6|GS6|Gleason 6|3+3=6|6 (3+3)|GG 1|Grade Group I|ISUP grade 1|Gleason score: 6|gg_1",
    2: "GG2|2|2.0|2,0|3+4|3 + 4 = 7|7 (3+4)|3+4=7 (GG2)|Gleason score 3+4|7a|7 (GG2)|GS3+4|ISUP 2|grade group 2"
    "|GradeGroup2|\uff27\uff27\uff12|Adenocarcinoma, Gleason 3+4=7, Grade Group 2|3+4 / GG2|7=3+4|Grade 2|3+4(7)",
    3: "4+3|7b|GG III|WHO grade group 3",
    4: "8|4+4|3+5|5+3=8|GG4-5|GG4/5|4-5|GG IV",
    5: "5|9|10|5+4|Gleason 9 (4+5)|5+5=10",
}


@pytest.mark.parametrize("group", SPELLINGS)
def test_grades_as_people_type_them(group):
    texts = SPELLINGS[group].split("|")
    assert {text: parse_grade(text) for text in texts} == dict.fromkeys(texts, group)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ("7|Gleason 7|7.0", "Gleason sum"),
        ("3+4=8|3+4 (GG3)|6 (GG2)|benign, 3+3|2 3", "contradict"),
        ("high|cancer|not benign|-1|2?|2.5|GG2-3|3/4|3-4|2024-03-04|11|GG6|2+2|3+0|8a|<6|34", "not a grade"),
        ("Gleason 4|GS 5|Gleason grade 3", "a pattern, a sum or a Grade Group"),
        ("ASAP|benign with ASAP|atypical glands", "final diagnosis"),
        ("HGPIN|high-grade PIN", "Write benign"),
        ("3+4+5|4+3, tertiary 5", "third pattern"),
    ],
)
def test_a_doubtful_grade_is_refused_with_its_cause(texts, cause):
    for text in texts.split("|"):
        with pytest.raises(ValueError, match=cause):
            parse_grade(text)


@given(st.sampled_from(sorted(GRADE_GROUPS)), st.integers(6, 10), st.integers(1, 5), st.sampled_from(["", " "]))
def test_a_grade_with_several_parts_is_read_only_if_all_agree(score, total, group, gap):
    text = f"Gleason {score[0]}{gap}+{gap}{score[1]}{gap}={gap}{total} (GG{gap}{group})"
    if (total, group) == (sum(score), GRADE_GROUPS[score]):
        assert parse_grade(text) == group
    else:
        with pytest.raises(ValueError, match="contradict"):
            parse_grade(text)


def grade_of(tmp_path, header, values):
    (tmp_path / "t.csv").write_text(f"slide,{header}\na.svs,{values}\n")
    return stated_grade(*read_table(tmp_path / "t.csv", "slide"))


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("ISUP", "0", StatedGrade(0)),
        ("Gleason_primary,Gleason_secondary", "0,0", StatedGrade(0)),
        ("Primary pattern,Secondary pattern", "4.0,3", StatedGrade(3, score=(4, 3))),
        ("primary,secondary", "benign,", StatedGrade(0)),
        ("primary,grade", "prostate,2", StatedGrade(2)),
        ("Gleason Score,ISUP", "7,3", StatedGrade(3, score=(4, 3))),
        ("gleason_score,isup_grade", "-,0", StatedGrade(0)),
        ("grade,grade_group", "GG4-5,5", StatedGrade(5)),
        ("grade", "GG4-5", StatedGrade(4, is_4_or_5=True)),
        ("grade", "NA", None),
    ],
)
def test_all_of_a_rows_grade_columns_count(tmp_path, header, values, expected):
    assert grade_of(tmp_path, header, values) == expected


@pytest.mark.parametrize(
    ("header", "values", "cause"),
    [
        ("isup_grade,gleason_score", "5,3+3", "isup_grade '5' and gleason_score '3\\+3' contradict"),
        ("grade,primary,secondary", "benign,3,3", "contradict"),
        ("primary,secondary", "4,", "not a score"),
        ("primary,secondary", "4,0", "not a score"),
        ("gleason_score", "5", "a pattern, a sum or a Grade Group"),
        ("isup", "6", "Grade Groups run from 1 to 5"),
    ],
)
def test_grade_columns_that_do_not_add_up_are_refused(tmp_path, header, values, cause):
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        grade_of(tmp_path, header, values)


def test_stains():
    he = "H&E|HE|h+e|H/E|H&E recut|H & E stain|H and E|HandE|H.E.|Hämatoxylin-Eosin|Haematoxylin & Eosin|HE-Färbung|HES"
    he += "|hématoxyline-éosine|hematoxilina y eosina|Ematossilina-eosina|recut H&E x3|H&E level 2|HE2|H_E"
    other = "IHC|p63|PIN-4|PIN4 cocktail|AMACR|CK5/6|34βE12|HER2|Ki-67|NKX3.1|PAS|Masson|H-DAB|not H&E|other: H&E + p63"
    assert [name for name in he.split("|") if not is_he(name)] == []
    assert [name for name in other.split("|") if is_he(name)] == []
    for name in ("recut", "routine", "L2", "H&E + p63", "hematoxylin"):
        with pytest.raises(ValueError, match="may or may not be H&E"):
            is_he(name)


def test_headers():
    names = {"CaseID": "case_id", " Case No. ": "case_no", "MPP (µm/px)": "mpp", "GP4 %": "gp4_pct"}
    names |= {"File name": "filename", "p_GG4-5": "p_gg4_5", "Grade (reader 1)": "grade_(reader_1)"}
    assert {header: column_name(header) for header in names} == names


def test_a_training_table_takes_the_same_names(tmp_path):
    (tmp_path / "t.csv").write_text(
        "File name;Patient ID;ISUP;Gleason;Staining\na.svs;7;1;6;H&E recut\nb.svs;7;0;;p63\n"
    )
    found = [
        (s.image.name, s.case, s.grade_group, s.only_pattern, s.is_other_stain)
        for s in table_sources(tmp_path / "t.csv")
    ]
    assert found == [("a.svs", "7", 1, 3, False), ("b.svs", "7", 0, None, True)]


def test_one_patterns_share_is_not_taken_for_the_whole_tumor(tmp_path):
    (tmp_path / "t.csv").write_text("slide,grade,gp3_pct,gp4_pct\na,3+4,,30\nb,GG2,70,30\nc,GG3,,80\nd,4+4,,100\n")
    with pytest.raises(UsageError, match="lines 2, 4: gp3_pct is empty"):
        table_sources(tmp_path / "t.csv")


def test_the_manual_lists_every_name_of_a_column():
    manual = (Path(__file__).parents[1] / "docs").glob("*.md")
    assert set(re.findall(r"`(\w+)`", "".join(page.read_text("utf-8") for page in manual))) >= columns.KNOWN
