"""A search's data when a teacher takes the place of labels."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import digest, replacing
from gleason_jax.common.vocabulary import CELL_UM, CLASSES
from gleason_jax.models.model import Model
from gleason_jax.search.data import SearchData, split_cases
from gleason_jax.search.exams import Exam
from gleason_jax.search.inheriting import Inheritance, can_inherit
from gleason_jax.search.lessons import BLOCK, Lessons
from gleason_jax.search.settings import NO_AUGMENTATION, SearchSettings
from gleason_jax.slides.labels import Label
from gleason_jax.training import checks
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.sheets import SheetSampler
from gleason_jax.training.data.source import DataOptions, Source
from gleason_jax.training.held_out import hold_out, scoring_engine
from gleason_jax.training.recipe import Reading
from gleason_jax.training.workspace import Workspace, describe_images

# Part of the folder's name, so that lessons of another version are made anew.
FORMAT_VERSION = 1
# With fewer cells of a pattern than this, a student can be neither taught nor judged.
ENOUGH_CELLS = 20
_TUNING_LESSONS = 512


class Teaching:
    """The teacher's calls on the slides and its lessons, which are kept with the stored cells for every later use."""

    def __init__(
        self,
        teacher: Model,
        sources: Sequence[Source],
        workspace: Workspace,
        settings: SearchSettings,
        options: DataOptions,
    ) -> None:
        teacher.check_trained()
        self.teacher, self._workspace, self._settings, self._options = teacher, workspace, settings, options
        self._sources = [replace(s, annotation=None, mask=None, squares=()).with_grade(None) for s in sources]
        self._stored = functools.cache(self._store)
        images = list(self._stored(teacher.settings.mpp).values())
        if not (with_tissue := [image for image in images if any(image.label_counts)]):
            raise UsageError("No tissue was found in any image.")
        self._training, self._tuning = split_cases(with_tissue, settings.seed)
        self.description = describe_images(images)
        stage, model = settings.stage, (teacher.networks_hash, teacher.settings.context, teacher.settings.thresholds)
        self._teachers_folder = workspace.cells_folder / f"teacher-{digest(FORMAT_VERSION, model)}"
        facts = self.description, stage.sampling, stage.augmentation, settings.teaching.cells, settings.seed
        self._folder = self._teachers_folder / f"lessons-{digest(*facts)}"

    def __call__(self, settings: SearchSettings) -> SearchData:
        """Has the teacher answer as many lessons as these settings' steps take."""
        count = min(settings.stage.steps * settings.stage.batch, self._settings.teaching.lessons)
        inherits = settings.teaching.inheriting_sheets and can_inherit(self.teacher, settings.width, settings.mpp)
        return SearchData(
            replace(self._lessons("training", count, settings.mpp), seed=settings.seed),
            replace(self._lessons("tuning", min(count // 4, _TUNING_LESSONS), settings.mpp), seed=settings.seed),
            self.description,
            self._at(settings.mpp, self._training),
            self._exam_at(settings.mpp, "tuning"),
            self.absent_patterns,
            self.teacher,
            self._inheritance if inherits else None,
        )

    @functools.cached_property
    def absent_patterns(self) -> list[str]:
        counts = dict(zip(CLASSES, self.called_counts, strict=False))
        return [name for name in checks.PATTERNS if counts[name] < ENOUGH_CELLS]

    @property
    def called_counts(self) -> np.ndarray:
        """How many of the training cells that the teacher classified have each `Label`."""
        return np.bincount(self._exams["training"].labels, minlength=len(Label))

    def warn_of_gaps(self) -> None:
        if absent := " or ".join(self.absent_patterns):
            message = "The teacher finds little or no %s in these slides, so its students learn nothing of that."
            logging.getLogger(__name__).warning(message, absent)

    def _store(self, mpp: float) -> dict[Source, StoredImage]:
        # Unchecked, since an encoder's pixel size need not be one that an Xception can have.
        reading = Reading.model_construct(mpp=mpp, stain_target=self.teacher.settings.stain_target)
        return {image.source: image for image in self._workspace.load_images(self._sources, reading, self._options)}

    def _at(self, mpp: float, images: Sequence[StoredImage]) -> list[StoredImage]:
        return [self._stored(mpp)[image.source] for image in images]

    def _exam_at(self, mpp: float, name: str) -> Exam:
        return self._exams[name].on(self._at(mpp, self._exams[name].images))

    @functools.cached_property
    def _exams(self) -> dict[str, Exam]:
        return {"training": self._exam("training", self._training), "tuning": self._exam("tuning", self._tuning)}

    def _exam(self, name: str, images: Sequence[StoredImage]) -> Exam:
        """The teacher's answers on images drawn at random, until those have enough cells."""
        order = np.random.default_rng(0).permutation(len(images))
        cells = np.cumsum([sum(images[number].label_counts) for number in order])
        asked = [images[number] for number in sorted(order[: cells.searchsorted(self._settings.teaching.cells) + 1])]
        if not (path := self._teachers_folder / f"answers-{digest([image.key for image in asked])}.npy").exists():
            answers = []
            for one in hold_out(self.teacher, self.teacher.settings.context, asked):
                answers.append(one.probabilities)
                self._workspace.on_progress(f"The teacher looks at the {name} images", len(answers), len(asked))
            with replacing(path) as scratch:
                np.save(scratch, np.concatenate(answers))
        return Exam.of_answers(asked, np.load(path), self.teacher.settings.thresholds)

    def _lessons(self, name: str, count: int, students_mpp: float) -> Lessons:
        """Tuning lessons keep the slides' own colors. A student finer than its teacher gets lessons of its own."""
        stage, mpp = self._settings.stage, min(students_mpp, self.teacher.settings.mpp)
        folder = self._folder / (name if mpp == self.teacher.settings.mpp else f"{name}-mpp{mpp:g}")
        cell_px = round(CELL_UM / mpp), round(CELL_UM / students_mpp)
        lessons = Lessons(folder, max(count, BLOCK), stage.sampling.sheet_cells, *cell_px)
        if not lessons.are_stored:
            look = stage.augmentation if name == "training" and stage.augmentation != NO_AUGMENTATION else None
            engine = scoring_engine(self.teacher, self.teacher.settings.context)
            on_progress = functools.partial(self._workspace.on_progress, f"The teacher answers {name} sheets")
            lessons.write(self._sampler(name, mpp), look, engine, on_progress)
        return lessons

    def _sampler(self, name: str, mpp: float) -> SheetSampler:
        """It draws by the teacher's classes, or most sheets would be benign."""
        exam, folder = self._exam_at(mpp, name), self._teachers_folder / "calls"
        calls = np.split(exam.labels.astype(np.uint8), np.cumsum(exam.cell_counts)[:-1])
        called = {image: image.relabelled(own, folder) for image, own in zip(exam.images, calls, strict=True)}
        images = self._at(mpp, self._training if name == "training" else self._tuning)
        images = [called.get(image, image) for image in images]
        seed = 2 * self._settings.seed + (name == "tuning")
        return SheetSampler(images, self._settings.stage.sampling, seed, unlabelled_too=True)

    @functools.cached_property
    def _inheritance(self) -> Inheritance:
        count = self._settings.teaching.inheriting_sheets
        lessons = self._lessons("training", count, self.teacher.settings.mpp)
        return Inheritance(self.teacher, [lessons(number).pixels for number in range(count)])
