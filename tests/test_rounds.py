import numpy as np
import pytest
import safetensors.numpy

from coordinator.exchange import NoQuorumError
from enrollment.keys import load_key, public_pem
from federation.job import FineTuning
from federation.protocol import Output, Parcel, Reply, Task
from tests.support.local import TINY, LocalSite, run_job

JOB = TINY.model_copy(update={"rounds": 2, "fine_tuning": FineTuning(frozen_stages=2)})


def _tamper(site, change):
    def answer(parcel):
        task, _ = parcel.unpack(Task)
        return Parcel.pack(*change(task, *site.client.answer(parcel).unpack(Reply)))

    site.answer = answer
    return site


def _poison(task, reply, arrays):
    if reply.output is Output.WEIGHTS:
        arrays["head.bias"] = np.array([np.nan], np.float32)
    return reply, arrays


def test_the_best_round_is_kept_signed_and_delivered_despite_a_faulty_site(tmp_path):
    def best_in_round_one(task, reply, arrays):
        if reply.output is Output.LOSS:
            reply = reply.model_copy(update={"loss": [0.5, 0.2, 0.3][task.round]})
        return reply, arrays

    sites = {
        "north": _tamper(LocalSite(tmp_path / "north", seed=1), best_in_round_one),
        "south": _tamper(LocalSite(tmp_path / "south", seed=2), best_in_round_one),
        "faulty": _tamper(LocalSite(tmp_path / "faulty", (8, 0, 0), seed=3), _poison),
    }
    bundle, notes = run_job(JOB, sites, tmp_path)

    training = bundle.manifest.training
    assert (training.round, training.validation_loss) == (1, pytest.approx(0.2))
    assert training.patients == {"faulty": 8, "north": 16, "south": 16}
    assert "phantoms" in bundle.manifest.notice
    saved = [safetensors.numpy.load_file(path) for path in sorted(tmp_path.glob("round-*"))]
    kept = safetensors.numpy.load(bundle.files["weights.safetensors"])
    assert [(each["head.weight"] == kept["head.weight"]).all() for each in saved] == [0, 1, 0]
    assert sum("from faulty" in note and "NaN" in note for note in notes) == 2
    assert bundle.is_signed_by(public_pem(load_key(tmp_path / "bundle.key")))
    assert all(site.bundle == bundle for site in sites.values())


def test_fine_tuning_without_a_quorum_keeps_the_closed_form(tmp_path):
    bundle, notes = run_job(JOB, {"only": _tamper(LocalSite(tmp_path / "only"), _poison)}, tmp_path)
    assert bundle.manifest.training.round == 0
    assert any("ends early" in note for note in notes)


def test_a_job_that_no_site_can_do_fails_with_the_cause(tmp_path):
    with pytest.raises(NoQuorumError, match=r"from small.*policy\.min_cohort"):
        run_job(JOB, {"small": LocalSite(tmp_path / "small", min_cohort=30)}, tmp_path)
    assert not (tmp_path / "model").exists()
