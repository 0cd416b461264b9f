"""The models that a site holds, and which of them serves."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from birads.errors import DensaError, InputError, NotFoundError, RefusedError
from birads.manifest import MANIFEST, WEIGHTS, Manifest
from enrollment.release_list import ListedRelease, Recall
from inference.bundle import Bundle
from inference.known_releases import KnownReleases
from inference.shadow import ShadowStore
from inference.validation_report import ValidationReport, ValidationThresholds
from store import files
from store.audit import AuditLog
from store.database import Database, timestamp

ModelState = Literal["arrived", "validated", "shadow", "serving", "retired"]

VALIDATION_FAILED_EVENT = "model_validation_failed"

_VALIDATION_FAILED = "the last attempt to validate it failed"


@dataclass(frozen=True)
class RegisteredModel:
    """``job`` is the federated job that delivered the model, and ``parent`` the model that it
    was made from: by calibration, adaptation, a local head or another dense threshold.

    ``release`` is that of the model, or of its parent if it is the site's own head from the same
    job. ``recall`` is that of the model or of any ancestor.

    ``validation_failure`` is why the last attempt to validate it failed. A ``validation`` beside it
    is an earlier one, and no longer counts.
    """

    id: str
    state: ModelState
    architecture: str
    phantoms: bool
    signed: bool
    job: str | None
    arrived_at: str
    validation: ValidationReport | None
    parent: str | None
    release: ListedRelease | None = None
    recall: Recall | None = None
    validation_failure: str | None = None

    def validation_objection(self, thresholds: ValidationThresholds) -> str | None:
        """Say why it has not passed its own validation, if it has not."""
        if self.validation_failure:
            return _VALIDATION_FAILED
        return self.validation.objection(thresholds) if self.validation else "it was not validated"

    def has_failed_validation(self, thresholds: ValidationThresholds) -> bool:
        was_tried = self.validation or self.validation_failure
        return bool(was_tried and self.validation_objection(thresholds))

    def state_in_words(self, thresholds: ValidationThresholds) -> str:
        """The state `validated` says only that a validation has run."""
        has_failed = self.state == "validated" and self.has_failed_validation(thresholds)
        return "failed validation" if has_failed else self.state


class ModelRegistry:
    """Each change of a model's state is written to the audit log."""

    def __init__(self, db: Database, folder: Path) -> None:
        self._db = db
        self._folder = folder
        self._audit = AuditLog(db)
        self.shadow = ShadowStore(db)
        self.releases = KnownReleases(db)

    def add(
        self,
        bundle: Bundle,
        bundle_key: str | None,
        *,
        unsigned: bool = False,
        job: str | None = None,
    ) -> str:
        """Register a bundle that ``bundle_key`` signed, or with ``unsigned`` any intact one."""
        signed = bundle_key is not None and bundle.is_signed_by(bundle_key)
        if not signed and not unsigned:
            raise RefusedError(
                "The bundle is not signed by a coordinator that this site has enrolled with.",
                "If you trust where it came from, import it with --unsigned.",
            )
        bundle.reject_external_data()
        manifest = bundle.manifest
        if not self.has_intact_bundle(manifest.id):
            files.write_folder(self._folder / manifest.id, bundle.files)
        with self._db.transaction():
            if self._db.execute(
                "INSERT OR IGNORE INTO models VALUES (?, ?, ?, ?, ?, ?, NULL, ?)",
                [
                    manifest.id,
                    manifest.architecture,
                    manifest.training.phantoms,
                    signed,
                    job,
                    timestamp(),
                    manifest.parent,
                ],
            ):
                self._audit.record("model_arrived", model=manifest.id, signed=signed, job=job)
        return manifest.id

    def entries(self) -> list[RegisteredModel]:
        """All models, oldest first."""
        serving, in_shadow = self.serving_id(), self.shadow.model_id()
        promoted = {row["model_id"] for row in self._db.rows("SELECT model_id FROM promotions")}
        releases, recalls = self.releases.releases(), self.releases.recalls()
        rows = self._db.rows("SELECT * FROM models ORDER BY rowid")
        parents = {row["id"]: row["parent"] for row in rows}
        failures = self._validation_failures()
        entries = []
        for row in rows:
            report = _report(row["id"], row["validation"])
            state: ModelState = "validated" if report else "arrived"
            if row["id"] in promoted:
                state = "serving" if row["id"] == serving else "retired"
            state = "shadow" if row["id"] == in_shadow else state
            row.update(phantoms=bool(row["phantoms"]), signed=bool(row["signed"]))
            row.update(state=state, validation=report, validation_failure=failures.get(row["id"]))
            release = releases.get(row["id"]) or releases.get(row["job"] and row["parent"])
            recall = next(filter(None, map(recalls.get, _ancestry(row["id"], parents))), None)
            entries.append(RegisteredModel(**row, release=release, recall=recall))
        return entries

    def get(self, model_id: str | None) -> RegisteredModel:
        """Find a model by its id, its release's name or the start of its id. None is the newest."""
        entries = self.entries()
        if not entries:
            raise NotFoundError(
                "This site has no model yet.",
                "Take part in a federated job, or run `densa model import BUNDLE`.",
            )
        if model_id is None:
            return entries[-1]
        held = {entry.id: entry for entry in entries}
        if model_id in held:
            return held[model_id]
        if released := self.releases.model_named(model_id):
            if released not in held:
                raise NotFoundError(
                    f"This site does not hold the model of release {model_id}.",
                    "`densa model fetch` gets the current release. See `densa model list`.",
                )
            return held[released]
        matches = [entry for entry in entries if entry.id.startswith(model_id.lower())]
        if len(matches) != 1 or not model_id:
            raise NotFoundError(
                f"{model_id} is not the id of one model, or a release's name.",
                "See `densa model list`.",
            )
        return matches[0]

    def validation(self, model_id: str) -> ValidationReport | None:
        text = self._db.value("SELECT validation FROM models WHERE id = ?", [model_id])
        return _report(model_id, text)

    def bundle(self, model_id: str) -> Bundle:
        return Bundle.read(self._folder / model_id)

    def manifest(self, model_id: str) -> Manifest:
        return Manifest.parse((self._folder / model_id / MANIFEST).read_bytes())

    def serving_id(self) -> str | None:
        return next(iter(self._promotions()), None)

    def ancestry(self, model_id: str | None) -> list[str]:
        """Return a model, its parent and so on. The site need not hold the last of them."""
        return _ancestry(model_id, dict(self._db.stream("SELECT id, parent FROM models")))

    def preferred_form(self, model_id: str) -> str | None:
        """Return the model with the site's own head that the same job derived from this one.

        Without one, return the model itself, or None if the site does not hold it.
        """
        sql = """SELECT id FROM models
                 WHERE id = :id OR (parent = :id AND job = (SELECT job FROM models WHERE id = :id))
                 ORDER BY id = :id, rowid LIMIT 1"""
        found: str | None = self._db.value(sql, {"id": model_id})
        return found

    def newest_release(self) -> str | None:
        """Return the preferred form of the newest release here that is not recalled."""
        forms = map(self.preferred_form, self.releases.available())
        return next((each for each in forms if each and not self.recall_of(each)), None)

    def recall_of(self, model_id: str | None) -> Recall | None:
        """Return the recall of a model, or of one that it was made from."""
        return next(filter(None, map(self.releases.recalls().get, self.ancestry(model_id))), None)

    def serves_later_release(self, model_id: str) -> bool:
        """Whether the serving model is, or derives from, a release that supersedes this one."""
        later = takewhile(lambda each: each != model_id, self.releases.available())
        return not {*later}.isdisjoint(self.ancestry(self.serving_id()))

    def baseline_id(self) -> str | None:
        """Return the serving model, which others must match, unless it has been recalled."""
        serving = self.serving_id()
        return None if self.recall_of(serving) else serving

    def rollback_target(self) -> str | None:
        """Return the model that a rollback serves: the last earlier one that is not recalled."""
        return next((each for each in self._promotions()[1:] if not self.recall_of(each)), None)

    def passed_over_by_rollback(self) -> list[str]:
        """Return the recalled models that served between `rollback_target` and the serving one."""
        return list(takewhile(self.recall_of, self._promotions()[1:]))

    def was_promoted(self, model_id: str) -> bool:
        """Whether a model serves or has served, and was not rolled back."""
        return model_id in self._promotions()

    def was_forced(self, model_id: str) -> bool:
        """Whether its last promotion overruled an objection, or a rollback since then a recall."""
        is_forced = False
        for entry in self._audit.search(["model_promoted", "model_rolled_back"]):
            details = entry["details"] if isinstance(entry["details"], dict) else {}
            if entry["event"] == "model_promoted" and details.get("model") == model_id:
                is_forced = bool(details.get("force") and details.get("objection"))
            elif details.get("serving") == model_id and details.get("force"):
                is_forced = is_forced or self.recall_of(model_id) is not None
        return is_forced

    def has_served(self, model_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM promotions WHERE model_id = ?", [model_id]))

    def rolled_back(self) -> dict[str, str]:
        """Return when each model was rolled back, unless it has been promoted since.

        The audit log also knows those that a restored site does not hold.
        """
        found = {}
        for entry in self._audit.search(["model_promoted", "model_rolled_back"]):
            if not isinstance(entry["details"], dict):  # the log was edited
                continue
            if entry["event"] == "model_rolled_back":
                found[entry["details"]["model"]] = entry["at"]
            else:
                found.pop(entry["details"]["model"], None)
        return found

    def rolled_back_relative(self, model_id: str) -> str | None:
        """Find a rolled-back model that is this one, or shares an ancestor or weights with it."""

        def ids_and_weight_hashes(model: str) -> set[str]:
            found: set[str] = set()
            for each in self.ancestry(model):
                found.add(each)
                with suppress(OSError, InputError):
                    found.add(self.manifest(each).files[WEIGHTS])
            return found

        own = ids_and_weight_hashes(model_id)
        return next(
            (each for each in self.rolled_back() if own & ids_and_weight_hashes(each)), None
        )

    def repeat_rollbacks(self, model_ids: Collection[str], by: str) -> None:
        """On a restored site, repeat the rollbacks that were made after its backup."""
        with self._db.transaction():
            while self.serving_id() in model_ids:
                self.roll_back(by)
            for model_id in sorted({*model_ids} - self.rolled_back().keys()):
                serving = self.serving_id()
                self._audit.record("model_rolled_back", model=model_id, serving=serving, by=by)

    def record_validation(self, model_id: str, report: ValidationReport) -> None:
        with self._db.transaction():
            self._db.execute(
                "UPDATE models SET validation = ? WHERE id = ?",
                [report.model_dump_json(), model_id],
            )
            result = report.agreement
            self._audit.record(
                "model_validated", model=model_id, patients=result.patients, kappa=result.kappa
            )

    def record_validation_failure(self, model_id: str, error: DensaError) -> None:
        self._audit.record(
            VALIDATION_FAILED_EVENT, model=model_id, problem=error.problem, remedy=error.remedy
        )

    def _validation_failures(self) -> dict[str, str]:
        failures: dict[str, str] = {}
        has_any = self._audit.count(VALIDATION_FAILED_EVENT)
        for entry in (
            self._audit.search([VALIDATION_FAILED_EVENT, "model_validated"]) if has_any else ()
        ):
            if not isinstance(details := entry["details"], dict):  # the log was edited
                continue
            failures.pop(details["model"], None)
            if entry["event"] == VALIDATION_FAILED_EVENT:
                failures[details["model"]] = f"{details['problem']} {details['remedy']}"
        return failures

    def decision_stamp(self, validated: str | None = None) -> str:
        """Return a text that changes with each promotion, rollback and recall.

        It also changes with each attempt to validate the model ``validated``.
        """
        entries = self._audit.latest(["model_promoted", "model_rolled_back"], 1)
        if validated:
            attempts = ["model_validated", VALIDATION_FAILED_EVENT]
            entries += self._audit.latest(attempts, 1, model=validated)
        return "-".join(map(str, [len(self.releases.recalls()), *(each["id"] for each in entries)]))

    def objection(self, entry: RegisteredModel, thresholds: ValidationThresholds) -> str | None:
        """Return why a model may not replace the serving model, or None if it may."""
        if entry.recall:
            return (
                f"the coordinator has recalled model {entry.recall.model} ({entry.recall.reason})"
            )
        if entry.validation_failure:
            return _VALIDATION_FAILED
        if entry.validation is None:
            return "this site has not validated it"
        if self.is_outdated(entry):
            return "it was not validated beside the model that serves now"
        return entry.validation.objection(thresholds)

    def is_outdated(self, entry: RegisteredModel) -> bool:
        """Whether the serving model has changed or been recalled since this one's validation."""
        serving = self.baseline_id()
        return bool(entry.validation and serving not in (entry.id, entry.validation.serving))

    def promote(
        self,
        model_id: str,
        thresholds: ValidationThresholds,
        force: str | None = None,
        by: str | None = None,
    ) -> None:
        """Make a model serve. A reason in ``force`` overrides the validation, or a recall."""
        with self._db.transaction():
            entry = self.get(model_id)
            if entry.state == "serving":
                return
            objection = self.objection(entry, thresholds)
            if force is None:
                require_promotable(entry, objection)
            if entry.state == "shadow":
                self.shadow.stop()
            if previous := self.serving_id():
                self._audit.record("model_retired", model=previous)
            self._db.insert("promotions", {"model_id": entry.id, "promoted_at": timestamp()})
            self._audit.record(
                "model_promoted", model=entry.id, objection=objection, force=force, by=by
            )

    def roll_back(self, by: str | None = None, force: str | None = None) -> list[str]:
        """Undo the last promotion, and those of recalled models just before it. Return the models.

        With a reason in ``force``, only one is undone, even if a recalled model then serves.
        """
        with self._db.transaction():
            promotions = self._promotions()
            if not promotions:
                raise NotFoundError("No model is serving.", "There is nothing to roll back.")
            recalled = [] if force else self.passed_over_by_rollback()
            undone = [promotions[0], *recalled]
            self._db.execute(
                """UPDATE promotions SET rolled_back_at = ? WHERE id IN (
                       SELECT id FROM promotions WHERE rolled_back_at IS NULL
                       ORDER BY id DESC LIMIT ?)""",
                [timestamp(), len(undone)],
            )
            serving = self.serving_id()
            if serving == self.shadow.model_id():
                self.shadow.stop()
            details = {"serving": serving, "by": by} | ({"force": force} if force else {})
            for model_id in undone:
                self._audit.record("model_rolled_back", model=model_id, **details)
            return undone

    def _promotions(self) -> list[str]:
        sql = "SELECT model_id FROM promotions WHERE rolled_back_at IS NULL ORDER BY id DESC"
        return [row["model_id"] for row in self._db.rows(sql)]

    def has_intact_bundle(self, model_id: str) -> bool:
        return not self.damage(model_id)

    def bundle_stamp(self, model_id: str) -> frozenset[tuple[str, int, int]]:
        """Return a value that changes when one of a bundle's files is written or removed."""
        stamps = set()
        for path in (self._folder / model_id).glob("*"):
            with suppress(OSError):
                status = path.stat()
                stamps.add((path.name, status.st_size, status.st_ctime_ns))
        return frozenset(stamps)

    def damage(self, model_id: str) -> DensaError | None:
        """Read a model's bundle, and return what is wrong with it."""
        try:
            self.bundle(model_id)
        except (InputError, NotFoundError) as error:
            return InputError(
                f"The bundle of model {model_id} cannot be used. {error.problem}",
                "Run `densa model fetch`, import it again, or restore a backup.",
            )
        return None


def _ancestry(model_id: str | None, parents: dict[str, str | None]) -> list[str]:
    found: list[str] = []
    while model_id and model_id not in found:
        found.append(model_id)
        model_id = parents.get(model_id)
    return found


def _report(model_id: str, text: str | None) -> ValidationReport | None:
    return (
        ValidationReport.from_stored(text, f"The validation of model {model_id}") if text else None
    )


def require_promotable(entry: RegisteredModel, objection: str | None) -> None:
    if not objection:
        return
    advice = f"See `densa model validate {entry.id}`. More labels or `densa model adapt` may help"
    if entry.recall:
        advice = "`densa model list` shows the other models"
    raise RefusedError(
        f"Model {entry.id} may not serve: {objection}.",
        f"{advice}, and --force REASON overrules this.",
    )
