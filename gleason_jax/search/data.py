"""A search's two streams of sheets: one trains the shared weights, and the other scores architectures."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress

from gleason_jax.search.generated import SPACINGS, GeneratedSheets
from gleason_jax.search.settings import SearchSettings
from gleason_jax.training import checks
from gleason_jax.training.data.batches import example_batches
from gleason_jax.training.data.cases import assign_folds, train_split
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.sheets import Sheet, SheetSampler
from gleason_jax.training.loop import Feed
from gleason_jax.training.recipe import Stage
from gleason_jax.training.workspace import describe_images

GENERATED = "generated"
_TUNE, _TUNING_FOLDS = "tune", 4


@dataclass(frozen=True)
class SearchData:
    training: Callable[[int], Sheet]
    tuning: Callable[[int], Sheet]
    # `GENERATED`, or a hash of the images.
    description: str
    # Fingerprints of the images that train the shared weights.
    trained_on: tuple[str, ...] = ()
    # What the winner is checked on, and the patterns that the shared weights never see.
    tuning_images: Sequence[StoredImage] = ()
    absent_patterns: Sequence[str] = ()

    def feed(self, stage: Stage, seed: int, workers: int) -> Feed:
        def batches(steps: range, part: slice) -> Iterator[tuple[Sheet, Sheet]]:
            training, tuning = (
                example_batches(sampler, stage.batch, stage.sampling.reuse, -(-workers // 2), steps, part)
                for sampler in (self.training, self.tuning)
            )
            with closing(training), closing(tuning):  # type: ignore[type-var]
                yield from zip(training, tuning, strict=True)

        return Feed(batches, stage.batch, stage.steps, seed)


def generated_data(settings: SearchSettings) -> SearchData:
    """Generated sheets for training and for tuning, to search without data."""
    training, tuning = (
        GeneratedSheets(SPACINGS[settings.generated_task], 2 * settings.seed + stream) for stream in (0, 1)
    )
    return SearchData(training, tuning, GENERATED)


def split_images(images: Sequence[StoredImage], settings: SearchSettings, without: Collection[str] = ()) -> SearchData:
    """Divides images for training and tuning: on the `tune` split, or else a quarter of the `train` split's cases.

    Refuses training cases that lack a class, unless it is one of the patterns in `without`.
    """
    training, tuning = train_split(images), [image for image in images if image.source.split == _TUNE]
    if not tuning:
        is_held = assign_folds(training, _TUNING_FOLDS, settings.seed) == 0
        training, tuning = list(compress(training, ~is_held)), list(compress(training, is_held))
    absent = checks.check_classes(checks.label_counts(training), without, "Without the tuning cases, the data")
    checks.check_classes(checks.label_counts(tuning), checks.PATTERNS, "The tuning data")
    checks.warn_of(absent)
    return SearchData(
        SheetSampler(training, settings.stage.sampling, 2 * settings.seed),
        SheetSampler(tuning, settings.stage.sampling, 2 * settings.seed + 1),
        describe_images(images),
        tuple(sorted({image.fingerprint for image in training})),
        tuning,
        absent,
    )
