"""Record each live study's features for the drift monitor, at low priority."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from agent.health.drift_metrics import DEVICE_DRIFT
from agent.health.stores import DriftStores
from agent.home.job_kinds import JobKind
from agent.home.state_keys import OBSERVED_MODEL
from agent.pipeline.assess import prepare_image, score_and_assess
from agent.pipeline.study_assessment import serving_model
from birads.cohort import served_images
from birads.decoded_image import DecodedImage
from birads.header import ImageKind, ImageSource
from birads.reasons import Reason
from birads.split import Split
from inference.drift_features import DriftSignatureExtractor
from inference.model import Model
from store.queue import Priority, QueuedJob

_REFERENCE_PATIENTS = 100
_IGNORED_REASONS = (Reason.OWN_RESULT, Reason.NOT_A_MAMMOGRAM)


class DriftObserver:
    """Not thread-safe."""

    def __init__(self, site: DriftStores) -> None:
        self._site = site
        self._signatures = DriftSignatureExtractor(site.models.bundle)

    def reset_on_model_change(self) -> None:
        """A new model gets new reference sets, from the test patients that it was validated on."""
        site = self._site
        serving = site.models.serving_id()
        if serving == site.shared_state.get(OBSERVED_MODEL):
            return
        studies: dict[ImageSource, dict[str, str]] = defaultdict(dict)
        if serving:
            cohort = site.cohorts.select(Split.TEST)
            for example in (cohort[images[0]] for images in served_images(cohort)):
                studies[example.source][example.patient] = example.study
        with site.db.transaction():
            site.drift_observations.forget()
            site.shared_state.set(OBSERVED_MODEL, serving)
            site.shared_state.set(DEVICE_DRIFT, None)
            for by_patient in studies.values():
                for patient in sorted(by_patient)[:_REFERENCE_PATIENTS]:
                    site.queue.put(
                        JobKind.OBSERVE_DRIFT_REFERENCE, by_patient[patient], Priority.BACKGROUND
                    )

    def observe(self, job: QueuedJob) -> None:
        self.reset_on_model_change()
        site = self._site
        model = serving_model(site.model_cache)
        result = site.studies.latest_result(job.key)
        first = next(self._images(job.key, pictures_of=()), None)
        if not isinstance(model, Model) or first is None:
            return
        if not (result and result.model and result.model.id == model.manifest.id):
            prepared = [prepare_image(each, model) for each in self._images(job.key)]
            result = score_and_assess(prepared, model, Priority.BACKGROUND)
        used = [image for image in result.images if image.used]
        kind = next((k for k in ImageKind if any(image.kind is k for image in used)), None)
        used = [image for image in used if kind in (None, image.kind)]  # one kind for a signature
        used.sort(key=lambda image: image.laterality or "")
        uids = {image.view: image.sop_instance_uid for image in used}.values()  # one for each view
        loaded = {
            image.header.sop_instance_uid: image
            for image in self._images(job.key, pictures_of=uids)
            if image.header
        }
        views = [loaded.get(uid or "") for uid in uids]
        chosen = [each for each in views if each and each.picture is not None]
        pictures = [each.picture for each in chosen if each.picture is not None]
        header = (chosen[0] if chosen else first).header
        assert header is not None
        site.drift_observations.add(
            job.key,
            (header.device_name, header.software_version),
            header.acquisition.kind if chosen else None,
            validates=job.kind == JobKind.OBSERVE_DRIFT_REFERENCE,
            grade=result.density.grade if result.density and pictures else None,
            signature=self._signatures.of(model, pictures).tolist() if pictures else None,
        )

    def _images(
        self, study: str, pictures_of: Collection[str | None] | None = None
    ) -> Iterator[DecodedImage]:
        images = self._site.images.iter_decoded_images(study, pictures_of)
        return (each for each in images if each.reason not in _IGNORED_REASONS)
