"""A slide that is swapped for another after its tissue was found."""

import os

import pytest

from gleason_jax.inference.engine import Engine
from tests import drawing


@pytest.mark.parametrize("is_renamed", [False, True])
def test_it_fails_even_with_the_same_size_and_date_and_the_next_run_grades_it(
    grader, tmp_path, monkeypatch, is_renamed
):
    slide, plan = drawing.write_slide(tmp_path / "s.tif", drawing.biopsy(), compression=None), Engine.plan
    before = slide.stat()

    def swap_then_plan(*arguments):
        other = tmp_path / "other.tif" if is_renamed else slide
        drawing.write_slide(other, drawing.biopsy()[::-1, ::-1], compression=None)
        os.utime(other, ns=(before.st_atime_ns, before.st_mtime_ns))
        other.replace(slide)
        return plan(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Engine, "plan", swap_then_plan)
        (result,) = grader.grade(slide, tmp_path / "out").slides
    assert slide.stat().st_size == before.st_size
    assert result.status == "failed" and "changed while" in result.message
    assert grader.grade(slide, tmp_path / "out").slides[0].status == "graded"
