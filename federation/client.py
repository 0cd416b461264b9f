"""A site's answer to each task, and the Flower ClientApp that gives it."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from birads.errors import DensaError, InputError
from federation.arrays import Arrays
from federation.gate import Gate
from federation.protocol import Output, Parcel, Refusal, Reply, Task
from federation.records import from_records, to_records
from federation.site_data import SiteData

if TYPE_CHECKING:
    from federation.learner import Learner

log = logging.getLogger(__name__)


class Client:
    """Every answer comes from the gate. ``scratch`` takes the inputs of the running job."""

    def __init__(self, site: SiteData, gate: Gate, scratch: Path) -> None:
        self._site = site
        self._gate = gate
        self._scratch = scratch
        self._learner: Learner | None = None

    def app(self) -> ClientApp:
        app = ClientApp()

        @app.query("densa")
        def answer(message: Message, _: Context) -> Message:
            try:
                parcel = self.answer(from_records(message.content))
            except InputError:
                parcel = self._gate.refuse(None, Refusal.INVALID_TASK)
            return Message(to_records(parcel), reply_to=message)

        return app

    def answer(self, parcel: Parcel) -> Parcel:
        task = None
        try:
            task, arrays = parcel.unpack(Task)
            return self._do(task, arrays)
        except DensaError as error:
            log.warning("Declined a task. %s", error)
            is_bundle = task is not None and task.wants is Output.RECEIPT
            refusal = Refusal.BUNDLE_REFUSED if is_bundle else Refusal.INVALID_TASK
        except Exception:
            log.exception("A task failed.")
            refusal = Refusal.FAILED
        return self._gate.refuse(task, refusal)

    def _do(self, task: Task, arrays: Arrays) -> Parcel:
        if task.split is None:
            self._end_job()
            files = {name: array.tobytes() for name, array in arrays.items()}
            self._site.receive_bundle(task.job_id, files)
            return self._gate.release(task, Reply(output=Output.RECEIPT), {})
        learner = self._learner_for(task)
        patients = learner.count_patients(task.split)
        if not self._gate.admits(patients):
            log.warning(
                "Declined a task: the %s split has %d patients, fewer than policy.min_cohort.",
                task.split,
                patients,
            )
            return self._gate.refuse(task, Refusal.TOO_FEW_PATIENTS)
        return self._gate.release(task, *learner.compute(task, task.split, arrays))

    def _learner_for(self, task: Task) -> "Learner":
        from federation.learner import Learner  # torch stays unloaded until the first job

        current = self._learner
        if current is None or (current.job_id, current.job) != (task.job_id, task.job):
            self._end_job()
            current = self._learner = Learner(task.job_id, task.job, self._site, self._scratch)
        return current

    def _end_job(self) -> None:
        learner, self._learner = self._learner, None
        if learner is not None:
            learner.close()
