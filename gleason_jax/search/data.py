"""A search's two streams of sheets: one trains the shared weights, and the other scores architectures."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress
from typing import Any

from gleason_jax.common.errors import UsageError
from gleason_jax.models.model import Model
from gleason_jax.search.exams import Exam
from gleason_jax.search.generated import SPACINGS, GeneratedSheets
from gleason_jax.search.inheriting import Inheritance
from gleason_jax.search.settings import SearchSettings
from gleason_jax.training import checks
from gleason_jax.training.data.batches import example_batches
from gleason_jax.training.data.cases import assign_folds, case_numbers, train_split
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.sheets import SheetSampler
from gleason_jax.training.loop import Feed
from gleason_jax.training.recipe import Stage
from gleason_jax.training.workspace import describe_images

GENERATED = "generated"
_TUNE, _TUNING_FOLDS = "tune", 4


@dataclass(frozen=True)
class SearchData:
    """Its examples are sheets or, with a teacher, lessons."""

    training: Callable[[int], Any]
    tuning: Callable[[int], Any]
    # `GENERATED`, or a hash of the images.
    description: str
    training_images: Sequence[StoredImage] = ()
    # What trained networks are scored on. Generated sheets have none.
    exam: Exam | None = None
    # The patterns that the networks never see.
    absent_patterns: Sequence[str] = ()
    teacher: Model | None = None
    # Where networks of this size can start from the teacher's weights.
    inheritance: Inheritance | None = None

    def suited(self, settings: SearchSettings) -> SearchSettings:
        """The settings for training on this data."""
        return settings.for_inherited_weights() if self.inheritance else settings

    def feed(self, stage: Stage, seed: int, workers: int) -> Feed:
        def batches(steps: range, part: slice) -> Iterator[tuple[Any, Any]]:
            training, tuning = (
                example_batches(sampler, stage.batch, stage.sampling.reuse, -(-workers // 2), steps, part)
                for sampler in (self.training, self.tuning)
            )
            with closing(training), closing(tuning):  # type: ignore[type-var]
                yield from zip(training, tuning, strict=True)

        return Feed(batches, stage.batch, stage.steps, seed)


# Gives the data for a search or a training of these settings, at their pixel size.
Material = Callable[[SearchSettings], SearchData]


def generated_data(settings: SearchSettings) -> SearchData:
    """Generated sheets for training and for tuning, to search without data."""
    training, tuning = (
        GeneratedSheets(SPACINGS[settings.generated_task], 2 * settings.seed + stream) for stream in (0, 1)
    )
    return SearchData(training, tuning, GENERATED)


def split_cases(images: Sequence[StoredImage], seed: int) -> tuple[list[StoredImage], list[StoredImage]]:
    """Images for training and for tuning: the `tune` split, or else a quarter of the `train` split's cases."""
    training, tuning = train_split(images), [image for image in images if image.source.split == _TUNE]
    if tuning:
        return training, tuning
    if (cases := case_numbers(training).max() + 1) < 2:
        raise UsageError("A search needs two cases or more, as it scores networks on cases that did not train them.")
    is_held = assign_folds(training, min(cases, _TUNING_FOLDS), seed) == 0
    return list(compress(training, ~is_held)), list(compress(training, is_held))


def labelled_data(images: Sequence[StoredImage], settings: SearchSettings, without: Collection[str] = ()) -> SearchData:
    """Refuses training cases that lack a class, unless it is one of the patterns in `without`."""
    training, tuning = split_cases(images, settings.seed)
    absent = checks.check_classes(checks.label_counts(training), without, "Without the tuning cases, the data")
    checks.check_classes(checks.label_counts(tuning), checks.PATTERNS, "The tuning data")
    checks.warn_of(absent)
    return SearchData(
        SheetSampler(training, settings.stage.sampling, 2 * settings.seed),
        SheetSampler(tuning, settings.stage.sampling, 2 * settings.seed + 1),
        describe_images(images),
        training,
        Exam.of_labels(tuning),
        absent,
    )
