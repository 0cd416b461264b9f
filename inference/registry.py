"""The models that a site holds, and which of them serves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from birads.errors import InputError, NotFoundError, RefusedError
from inference.bundle import Bundle
from inference.report import Floors, Report
from store import files
from store.audit import Audit
from store.database import Database, timestamp

State = Literal["arrived", "validated", "serving", "retired"]


@dataclass(frozen=True)
class Entry:
    """``job`` is the federated job that delivered the model, if one did."""

    id: str
    state: State
    architecture: str
    phantoms: bool
    signed: bool
    job: str | None
    arrived_at: str
    validation: Report | None


class Registry:
    """Every step of a model's life is audited."""

    def __init__(self, db: Database, folder: Path) -> None:
        self._db = db
        self._folder = folder
        self._audit = Audit(db)

    def add(
        self, bundle: Bundle, bundle_key: str | None, unsigned: bool = False, job: str | None = None
    ) -> str:
        """Take in a bundle that ``bundle_key`` signed, or with ``unsigned`` any intact one."""
        signed = bundle_key is not None and bundle.is_signed_by(bundle_key)
        if not signed and not unsigned:
            raise RefusedError(
                "The bundle is not signed by a coordinator that this site has enrolled with.",
                "If you trust where it came from, import it with --unsigned.",
            )
        bundle.refuse_outside_files()
        manifest = bundle.manifest
        if not self._holds_intact(manifest.id):
            files.write_folder(self._folder / manifest.id, bundle.files)
        with self._db.transaction():
            if self._db.execute(
                "INSERT OR IGNORE INTO models VALUES (?, ?, ?, ?, ?, ?, NULL)",
                [
                    manifest.id,
                    manifest.architecture,
                    manifest.training.phantoms,
                    signed,
                    job,
                    timestamp(),
                ],
            ):
                self._audit.record("model_arrived", model=manifest.id, signed=signed, job=job)
        return manifest.id

    def entries(self) -> list[Entry]:
        """All models, oldest first."""
        serving = self.serving_id()
        promoted = {row["model_id"] for row in self._db.rows("SELECT model_id FROM promotions")}
        entries = []
        for row in self._db.rows("SELECT * FROM models ORDER BY rowid"):
            report = row["validation"] and Report.model_validate_json(row["validation"])
            state: State = "validated" if report else "arrived"
            if row["id"] in promoted:
                state = "serving" if row["id"] == serving else "retired"
            row.update(phantoms=bool(row["phantoms"]), signed=bool(row["signed"]))
            row.update(state=state, validation=report)
            entries.append(Entry(**row))
        return entries

    def get(self, model_id: str | None) -> Entry:
        """Find a model by its id or the start of it. None means the newest."""
        entries = self.entries()
        if not entries:
            raise NotFoundError(
                "This site has no model yet.",
                "Take part in a federated job, or run `densa model import BUNDLE`.",
            )
        if model_id is None:
            return entries[-1]
        matches = [entry for entry in entries if entry.id.startswith(model_id.lower())]
        if len(matches) != 1 or not model_id:
            raise NotFoundError(
                f"{model_id} is not the id of one model.", "See `densa model list`."
            )
        return matches[0]

    def bundle(self, model_id: str) -> Bundle:
        return Bundle.read(self._folder / model_id)

    def serving_id(self) -> str | None:
        return next(iter(self._promotions()), None)

    def was_promoted(self, model_id: str) -> bool:
        """Whether a model serves or has served, and was not rolled back."""
        return model_id in self._promotions()

    def record_validation(self, model_id: str, report: Report) -> None:
        with self._db.transaction():
            self._db.execute(
                "UPDATE models SET validation = ? WHERE id = ?",
                [report.model_dump_json(), model_id],
            )
            result = report.agreement
            self._audit.record(
                "model_validated", model=model_id, patients=result.patients, kappa=result.kappa
            )

    def promote(self, model_id: str, floors: Floors, force: str | None = None) -> None:
        """Let a model serve. Only ``force``, a reason, overrides a failed or missing validation."""
        if force is not None and not force.strip():
            raise InputError("--force needs a reason.", "Say why: it goes into the audit log.")
        with self._db.transaction():
            entry = self.get(model_id)
            if entry.state == "serving":
                return
            report = entry.validation
            objection = report.objection(floors) if report else "this site has not validated it"
            if objection and force is None:
                raise RefusedError(
                    f"Model {entry.id} may not serve: {objection}.",
                    f"Run `densa model validate {entry.id}` once the site has enough labelled "
                    "studies, or overrule this with --force REASON.",
                )
            self._db.insert("promotions", {"model_id": entry.id, "promoted_at": timestamp()})
            self._audit.record("model_promoted", model=entry.id, objection=objection, force=force)

    def roll_back(self) -> str | None:
        """Undo the last promotion, and return the model that now serves, if any."""
        with self._db.transaction():
            promotions = self._promotions()
            if not promotions:
                raise NotFoundError("No model is serving.", "There is nothing to roll back.")
            self._db.execute(
                """UPDATE promotions SET rolled_back_at = ?
                   WHERE id = (SELECT max(id) FROM promotions WHERE rolled_back_at IS NULL)""",
                [timestamp()],
            )
            self._audit.record("model_rolled_back", model=promotions[0])
            return self.serving_id()

    def _promotions(self) -> list[str]:
        sql = "SELECT model_id FROM promotions WHERE rolled_back_at IS NULL ORDER BY id DESC"
        return [row["model_id"] for row in self._db.rows(sql)]

    def _holds_intact(self, model_id: str) -> bool:
        try:
            self.bundle(model_id)
        except (InputError, NotFoundError):
            return False
        return True
