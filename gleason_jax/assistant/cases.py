"""One user's cases. Every query names the user, so another's case looks like one that does not exist."""

import json
import sqlite3
import time
from dataclasses import asdict, dataclass

from gleason_jax.assistant import messages
from gleason_jax.assistant.case_call import predict_case
from gleason_jax.assistant.database import Database, patch_probabilities
from gleason_jax.assistant.explaining import Explanation
from gleason_jax.assistant.uploads import Upload
from gleason_jax.tables import name_key
from gleason_jax.web.accounts import User
from gleason_jax.web.errors import Refusal

MAX_PATCHES_A_CASE = 100

_NO_PATCH = "There is no such patch."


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
            self._check_name_is_free(connection, new.name)
            added = connection.execute(
                "INSERT INTO cases (user_id, name, created, model, classes, is_blind) VALUES (?, ?, ?, ?, ?, ?)",
                (self.user.id, new.name, time.time(), model, json.dumps(classes), new.blind),
            )
            return self._whole(connection, added.lastrowid or 0)

    def get(self, case_id: int) -> messages.Case:
        with self.database.transaction(writes=False) as connection:
            return self._whole(connection, case_id)

    def rename(self, case_id: int, name: str) -> messages.Case:
        with self.database.transaction() as connection:
            self._check_name_is_free(connection, name, self._row(connection, case_id)["id"])
            connection.execute("UPDATE cases SET name = ? WHERE id = ?", (name, case_id))
            return self._whole(connection, case_id)

    def delete(self, case_id: int) -> None:
        with self.database.transaction() as connection:
            connection.execute("DELETE FROM cases WHERE id = ?", (self._row(connection, case_id)["id"],))

    def check_room(self, case_id: int, model: str) -> None:
        """Raises `Refusal` if the case is full, or was begun with another model."""
        with self.database.transaction(writes=False) as connection:
            self._check_room(connection, case_id, model)

    def add_patch(
        self, case_id: int, model: str, file_name: str, upload: Upload, mpp: float | None, found: Explanation | None
    ) -> messages.Case:
        """Without `mpp` and `found`, the patch waits for its pixel size."""
        digest = upload.digest
        with self.database.transaction() as connection:
            self._check_room(connection, case_id, model)
            # Patches from before format 3 have no digest.
            same = "SELECT file_name FROM patches WHERE case_id = ? AND (digest = ? OR digest ISNULL AND image = ?)"
            if twin := connection.execute(same, (case_id, digest, upload.image)).fetchone():
                where = f", as {twin['file_name']}" if twin["file_name"] else ""
                raise Refusal(409, f"This picture is in the case already{where}.")
            connection.execute(
                "INSERT INTO patches (case_id, file_name, digest, mpp, result, image) VALUES (?, ?, ?, ?, ?, ?)",
                (case_id, file_name, digest, mpp or upload.stated_mpp, found and _stored(found), upload.image),
            )
            if found:
                _store_prediction(connection, case_id)
            return self._whole(connection, case_id)

    def set_result(self, case_id: int, patch_id: int, model: str, mpp: float, found: Explanation) -> messages.Case:
        """Ends a patch's wait, or replaces what was found at another pixel size."""
        with self.database.transaction() as connection:
            _check_model(self._row(connection, case_id), model)
            change = "UPDATE patches SET mpp = ?, result = ? WHERE id = ? AND case_id = ?"
            if not connection.execute(change, (mpp, _stored(found), patch_id, case_id)).rowcount:
                raise Refusal(404, _NO_PATCH)
            _store_prediction(connection, case_id)
            return self._whole(connection, case_id)

    def image(self, case_id: int, patch_id: int) -> bytes:
        with self.database.transaction(writes=False) as connection:
            keys = patch_id, self._row(connection, case_id)["id"]
            if found := connection.execute("SELECT image FROM patches WHERE id = ? AND case_id = ?", keys).fetchone():
                return found["image"]
        raise Refusal(404, _NO_PATCH)

    def delete_patch(self, case_id: int, patch_id: int) -> messages.Case:
        with self.database.transaction() as connection:
            keys = patch_id, self._row(connection, case_id)["id"]
            query = "SELECT result NOTNULL AS counts FROM patches WHERE id = ? AND case_id = ?"
            if not (patch := connection.execute(query, keys).fetchone()):
                raise Refusal(404, _NO_PATCH)
            connection.execute("DELETE FROM patches WHERE id = ?", (patch_id,))
            if patch["counts"]:
                _store_prediction(connection, case_id)
            return self._whole(connection, case_id)

    def reveal(self, case_id: int, first: messages.FirstDiagnosis) -> messages.Case:
        """Stores the reader's own diagnosis of a blind case, and shows the model's results from then on."""
        with self.database.transaction() as connection:
            if not (case := self._whole(connection, case_id)).blind:
                raise Refusal(409, "The model's results have been shown, so a first diagnosis would not be unassisted.")
            _check_ready(case, first.seen)
            if first.diagnosis is not None:
                _check_class(case, first.diagnosis)
                if not case.patches:
                    raise Refusal(409, "A diagnosis needs a patch, and this case has none yet.")
            connection.execute(
                "UPDATE cases SET is_blind = 0, first_diagnosis = ?, first_saved = ? WHERE id = ?",
                (first.diagnosis, first.diagnosis and time.time(), case_id),
            )
            return self._whole(connection, case_id)

    def save_feedback(self, case_id: int, feedback: messages.NewFeedback) -> messages.Case:
        with self.database.transaction() as connection:
            if not (case := self._whole(connection, case_id)).prediction:
                raise Refusal(409, "Feedback needs a result of the model's, which this case does not show yet.")
            _check_class(case, feedback.diagnosis)
            _check_ready(case, feedback.seen)
            agrees = feedback.diagnosis == (call := case.prediction.call)
            if feedback.agrees not in (None, agrees):
                verb = "agrees" if agrees else "does not agree"
                raise Refusal(422, f"Not saved: the model's call is {call}, so {feedback.diagnosis} {verb} with it.")
            saved = messages.SavedFeedback(
                agrees=agrees,
                diagnosis=feedback.diagnosis,
                comment=feedback.comment,
                saved=time.time(),
                prediction=case.prediction,
            )
            connection.execute("UPDATE cases SET feedback = ? WHERE id = ?", (saved.model_dump_json(), case_id))
            return self._whole(connection, case_id)

    def _row(self, connection: sqlite3.Connection, case_id: int) -> sqlite3.Row:
        if row := connection.execute(
            "SELECT * FROM cases WHERE id = ? AND user_id = ?", (case_id, self.user.id)
        ).fetchone():
            return row
        raise Refusal(404, "There is no such case.")

    def _check_name_is_free(self, connection: sqlite3.Connection, name: str, own_id: int | None = None) -> None:
        others = connection.execute("SELECT name FROM cases WHERE user_id = ? AND id IS NOT ?", (self.user.id, own_id))
        if name_key(name) in (name_key(other) for (other,) in others):
            raise Refusal(409, "You have a case of that name already.")

    def _check_room(self, connection: sqlite3.Connection, case_id: int, model: str) -> None:
        _check_model(self._row(connection, case_id), model)
        (count,) = connection.execute("SELECT count(*) FROM patches WHERE case_id = ?", (case_id,)).fetchone()
        if count >= MAX_PATCHES_A_CASE:
            raise Refusal(409, f"A case holds at most {MAX_PATCHES_A_CASE} patches.")

    def _whole(self, connection: sqlite3.Connection, case_id: int) -> messages.Case:
        row, patches, waiting = self._row(connection, case_id), [], []
        query = "SELECT id, file_name, mpp, result FROM patches WHERE case_id = ? ORDER BY id"
        for id_, file_name, mpp, result in connection.execute(query, (case_id,)):
            if result is None:
                waiting.append(messages.WaitingPatch(id=id_, file_name=file_name, stated_mpp=mpp))
            else:
                shown = None if row["is_blind"] else messages.PatchResult.model_validate_json(result)
                patches.append(messages.Patch(id=id_, file_name=file_name, mpp=mpp, result=shown))
        prediction = None if row["is_blind"] else row["prediction"]
        return messages.Case(
            **_summary(row),
            model=row["model"],
            classes=json.loads(row["classes"]),
            blind=row["is_blind"],
            first_diagnosis=row["first_diagnosis"],
            patches=patches,
            waiting=waiting,
            prediction=prediction and messages.Prediction.model_validate_json(prediction),
            feedback=row["feedback"] and messages.SavedFeedback.model_validate_json(row["feedback"]),
        )


def _summary(row: sqlite3.Row) -> dict:
    diagnosis = row["feedback"] and json.loads(row["feedback"])["diagnosis"]
    return {"id": row["id"], "name": row["name"], "created": row["created"], "diagnosis": diagnosis}


def _stored(found: Explanation) -> str:
    maps = dict(zip(found.probabilities, found.maps.round(3).tolist(), strict=True))
    return messages.PatchResult(call=found.call, probabilities=found.probabilities, maps=maps).model_dump_json()


def _store_prediction(connection: sqlite3.Connection, case_id: int) -> None:
    """It is stored, so that a later release with another rule still shows what the reader saw."""
    patches = patch_probabilities(connection, case_id)
    prediction = json.dumps(asdict(predict_case(patches))) if patches else None
    connection.execute("UPDATE cases SET prediction = ? WHERE id = ?", (prediction, case_id))


def _check_model(row: sqlite3.Row, model: str) -> None:
    if (own := row["model"]) != model:
        raise Refusal(
            409, f"This case was begun with the model {own}, and the server now runs {model}. Start a new case."
        )


def _check_ready(case: messages.Case, seen: messages.Seen | None) -> None:
    """An answer must rest on all of the case, as it now is."""
    if case.waiting:
        raise Refusal(409, "Not saved: a patch still awaits its pixel size. Confirm or discard it first.")
    if not seen:
        return
    if seen.saved != (case.feedback and case.feedback.saved):
        raise Refusal(409, "Not saved: another conclusion has been saved for this case meanwhile.")
    ids, mpps = [patch.id for patch in case.patches], [patch.mpp for patch in case.patches]
    if seen.patches != ids or seen.mpps not in (None, mpps):
        raise Refusal(409, "Not saved: the case's patches have changed meanwhile. Look at them, and save again.")


def _check_class(case: messages.Case, diagnosis: str) -> None:
    if diagnosis not in case.classes:
        raise Refusal(422, f"The diagnosis must be one of {', '.join(case.classes)}.")
