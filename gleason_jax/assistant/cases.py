"""One user's cases. Every query names the user, so another's case looks like one that does not exist."""

import json
import sqlite3
import time
from dataclasses import asdict, dataclass

from gleason_jax.assistant import messages
from gleason_jax.assistant.case_call import predict_case
from gleason_jax.assistant.database import Database, patch_probabilities
from gleason_jax.assistant.explaining import Explanation
from gleason_jax.networks.xception.architecture import STRIDE
from gleason_jax.tables import name_key
from gleason_jax.web.accounts import User
from gleason_jax.web.errors import Refusal

MAX_PATCHES_A_CASE = 100


@dataclass(frozen=True)
class Cases:
    """Reads and changes one user's cases. A method that changes a case returns it whole, as it then is."""

    database: Database
    user: User

    def summaries(self) -> list[messages.CaseSummary]:
        with self.database.transaction(writes=False) as connection:
            rows = connection.execute("SELECT * FROM cases WHERE user_id = ? ORDER BY id DESC", (self.user.id,))
            return [messages.CaseSummary(**_summary(row)) for row in rows]

    def create(self, new: messages.NewCase, model: str, classes: tuple[str, ...]) -> messages.Case:
        with self.database.transaction() as connection:
            names = connection.execute("SELECT name FROM cases WHERE user_id = ?", (self.user.id,))
            if name_key(new.name) in (name_key(name) for (name,) in names):
                raise Refusal(409, "You have a case of that name already.")
            added = connection.execute(
                "INSERT INTO cases (user_id, name, created, model, classes, is_blind) VALUES (?, ?, ?, ?, ?, ?)",
                (self.user.id, new.name, time.time(), model, json.dumps(classes), new.blind),
            )
            return self._whole(connection, added.lastrowid or 0)

    def get(self, case_id: int) -> messages.Case:
        with self.database.transaction(writes=False) as connection:
            return self._whole(connection, case_id)

    def delete(self, case_id: int) -> None:
        with self.database.transaction() as connection:
            connection.execute("DELETE FROM cases WHERE id = ?", (self._row(connection, case_id)["id"],))

    def check_room(self, case_id: int, model: str) -> None:
        """Raises `Refusal` if the case is full, or was begun with another model."""
        with self.database.transaction(writes=False) as connection:
            self._check_room(connection, case_id, model)

    def add_patch(self, case_id: int, model: str, image: bytes, mpp: float, found: Explanation) -> messages.Case:
        (height, width, _), (_, rows, columns) = found.pixels.shape, found.maps.shape
        result = messages.PatchResult(
            call=found.call,
            probabilities=found.probabilities,
            maps=dict(zip(found.probabilities, found.maps.round(3).tolist(), strict=True)),
            map_extent=(columns * STRIDE / width, rows * STRIDE / height),
        )
        with self.database.transaction() as connection:
            self._check_room(connection, case_id, model)
            values = case_id, mpp, result.model_dump_json(), image
            connection.execute("INSERT INTO patches (case_id, mpp, result, image) VALUES (?, ?, ?, ?)", values)
            _store_prediction(connection, case_id)
            return self._whole(connection, case_id)

    def image(self, case_id: int, patch_id: int) -> bytes:
        with self.database.transaction(writes=False) as connection:
            keys = patch_id, self._row(connection, case_id)["id"]
            if found := connection.execute("SELECT image FROM patches WHERE id = ? AND case_id = ?", keys).fetchone():
                return found["image"]
        raise Refusal(404, "There is no such patch.")

    def delete_patch(self, case_id: int, patch_id: int) -> messages.Case:
        with self.database.transaction() as connection:
            keys = patch_id, self._row(connection, case_id)["id"]
            if not connection.execute("DELETE FROM patches WHERE id = ? AND case_id = ?", keys).rowcount:
                raise Refusal(404, "There is no such patch.")
            _store_prediction(connection, case_id)
            return self._whole(connection, case_id)

    def reveal(self, case_id: int, first: messages.FirstDiagnosis) -> messages.Case:
        """Stores the reader's own diagnosis of a blind case, and shows the model's results from then on."""
        with self.database.transaction() as connection:
            if not (case := self._whole(connection, case_id)).blind:
                raise Refusal(409, "The model's results have been shown, so a first diagnosis would not be unassisted.")
            _check_seen(case, first.seen)
            if first.diagnosis is not None:
                _check_class(case, first.diagnosis)
            connection.execute(
                "UPDATE cases SET is_blind = 0, first_diagnosis = ? WHERE id = ?", (first.diagnosis, case_id)
            )
            return self._whole(connection, case_id)

    def save_feedback(self, case_id: int, feedback: messages.NewFeedback) -> messages.Case:
        with self.database.transaction() as connection:
            if not (case := self._whole(connection, case_id)).prediction:
                raise Refusal(409, "Feedback needs a result of the model's, which this case does not show yet.")
            _check_class(case, feedback.diagnosis)
            _check_seen(case, feedback.seen)
            saved = messages.SavedFeedback(
                **feedback.model_dump(exclude={"seen"}), saved=time.time(), prediction=case.prediction
            )
            connection.execute("UPDATE cases SET feedback = ? WHERE id = ?", (saved.model_dump_json(), case_id))
            return self._whole(connection, case_id)

    def _row(self, connection: sqlite3.Connection, case_id: int) -> sqlite3.Row:
        if row := connection.execute(
            "SELECT * FROM cases WHERE id = ? AND user_id = ?", (case_id, self.user.id)
        ).fetchone():
            return row
        raise Refusal(404, "There is no such case.")

    def _check_room(self, connection: sqlite3.Connection, case_id: int, model: str) -> None:
        if (own := self._row(connection, case_id)["model"]) != model:
            raise Refusal(
                409, f"This case was begun with the model {own}, and the server now runs {model}. Start a new case."
            )
        if (
            connection.execute("SELECT count(*) FROM patches WHERE case_id = ?", (case_id,)).fetchone()[0]
            >= MAX_PATCHES_A_CASE
        ):
            raise Refusal(409, f"A case holds at most {MAX_PATCHES_A_CASE} patches.")

    def _whole(self, connection: sqlite3.Connection, case_id: int) -> messages.Case:
        row = self._row(connection, case_id)
        patches = [
            messages.Patch(
                id=id_, mpp=mpp, result=None if row["is_blind"] else messages.PatchResult.model_validate_json(result)
            )
            for id_, mpp, result in connection.execute(
                "SELECT id, mpp, result FROM patches WHERE case_id = ? ORDER BY id", (case_id,)
            )
        ]
        prediction = None if row["is_blind"] else row["prediction"]
        return messages.Case(
            **_summary(row),
            model=row["model"],
            classes=json.loads(row["classes"]),
            blind=row["is_blind"],
            first_diagnosis=row["first_diagnosis"],
            patches=patches,
            prediction=prediction and messages.Prediction.model_validate_json(prediction),
            feedback=row["feedback"] and messages.SavedFeedback.model_validate_json(row["feedback"]),
        )


def _summary(row: sqlite3.Row) -> dict:
    diagnosis = row["feedback"] and json.loads(row["feedback"])["diagnosis"]
    return {"id": row["id"], "name": row["name"], "created": row["created"], "diagnosis": diagnosis}


def _store_prediction(connection: sqlite3.Connection, case_id: int) -> None:
    """It is stored, so that a later release with another rule still shows what the reader saw."""
    patches = patch_probabilities(connection, case_id)
    prediction = json.dumps(asdict(predict_case(patches))) if patches else None
    connection.execute("UPDATE cases SET prediction = ? WHERE id = ?", (prediction, case_id))


def _check_seen(case: messages.Case, seen: messages.Seen | None) -> None:
    if seen and seen.saved != (case.feedback and case.feedback.saved):
        raise Refusal(409, "Not saved: another conclusion has been saved for this case meanwhile.")
    if seen and seen.patches != [patch.id for patch in case.patches]:
        raise Refusal(409, "Not saved: the case's patches have changed meanwhile. Look at them, and save again.")


def _check_class(case: messages.Case, diagnosis: str) -> None:
    if diagnosis not in case.classes:
        raise Refusal(422, f"The diagnosis must be one of {', '.join(case.classes)}.")
