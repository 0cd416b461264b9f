import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birads.cautions import Caution
from tests.support.daemons import RunningSite, densa_in_process, densa_json, eventually
from tests.support.images import save, study

DICOM = {"Content-Type": "application/dicom"}
RELATED = {"Content-Type": 'multipart/related; type="application/dicom"; boundary="cut"'}


@pytest.fixture(scope="module")
def running(tmp_path_factory, bundle):
    with RunningSite(tmp_path_factory.mktemp("rest") / "home", http__max_upload_mb=2) as site:
        site.serve_model(bundle)
        yield site


def _post(running, paths):
    files = [("file", (path.name, path.read_bytes())) for path in paths]
    return running.http.post("/v1/predictions", files=files, data={"note": "not a file"})


def _related(contents):
    parts = [b"--cut\r\nContent-Type: application/dicom\r\n\r\n%b\r\n" % each for each in contents]
    return b"".join(parts) + b"--cut--\r\n"


def _problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status
    assert problem["remedy"]
    return problem["detail"]


def test_pacs_rest_the_command_and_python_give_the_same_result(running, bundle, tmp_path):
    import densa as api

    images = study("SAME", "d", scanner=2)
    paths = save(images, tmp_path)
    running.send(paths)
    stored = running.result(images[0].StudyInstanceUID)
    assert stored["status"] == "assessed"
    assert set(stored["breasts"]) == {"left", "right"}
    assert "phantoms" in stored["notice"]
    body = _related(path.read_bytes() for path in paths)
    assert _post(running, paths[::-1]).json() == stored
    assert running.http.post("/v1/predictions", content=body, headers=RELATED).json() == stored
    (alone,) = densa_json("predict", "--model", bundle, tmp_path)
    assert [each.model_dump(mode="json") for each in api.predict(bundle, tmp_path)] == [alone]
    assert stored == alone | {  # only a site knows which devices it has validated
        "forced_model": True,
        "unvalidated_device": True,
        "unvalidated_kind": True,
        "notice": f"{Caution.FORCED_MODEL.sentence} {Caution.UNVALIDATED_DEVICE.sentence} "
        f"The model was not validated on 2D images. {alone['notice']}",
        "images": [
            each | {"warnings": ["unvalidated_device", "unvalidated_kind"]}
            for each in alone["images"]
        ],
    }
    by_accession = running.http.get("/v1/studies", params={"accession_number": "SAME"})
    assert by_accession.json() == {"studies": [stored]}


def test_the_denser_breast_decides(running, tmp_path):
    result = _post(running, save(study("ONE", "a")[:2] + study("ONE", "d")[2:], tmp_path)).json()
    left, right = result["breasts"]["left"], result["breasts"]["right"]
    assert left["density"] < right["density"] == result["density"]
    views = [
        image["probabilities"]["d"] for image in result["images"] if image["laterality"] == "R"
    ]
    assert result["probabilities"]["d"] == pytest.approx(sum(views) / 2, abs=1e-6)


def test_an_upload_stores_nothing(running, tmp_path):
    images = study("UPLOAD")
    content = save(images, tmp_path)[0].read_bytes()
    response = running.http.post("/v1/predictions", content=content, headers=DICOM)
    assert response.json()["status"] == "assessed"
    _problem(running.http.get(f"/v1/studies/{images[0].StudyInstanceUID}"), 404)
    assert list(running.site.scratch.iterdir()) == []


def test_a_late_image_makes_a_new_revision_and_a_resend_does_not(running, tmp_path):
    images = study("LATE")
    paths, uid = save(images, tmp_path), images[0].StudyInstanceUID
    running.send(paths[:1])
    assert list(running.result(uid)["breasts"]) == ["left"]
    running.send(paths[:1] + paths[2:3])
    assert len(running.result(uid, revision=2)["images"]) == 2
    running.send(paths[:1])
    eventually(lambda: not running.site.spool.count() and not running.site.queue.count("assess"))
    assert running.result(uid)["revision"] == 2


@pytest.mark.parametrize(
    ("images", "reason"),
    [
        (study(PresentationIntentType="FOR PROCESSING"), "no_usable_image"),
        (study()[:2] + study(PatientID="OTHER")[2:], "patient_mismatch"),
    ],
)
def test_what_cannot_be_assessed_gets_no_guess(images, reason, running, tmp_path):
    result = _post(running, save(images, tmp_path)).json()
    assert (result["status"], result["reason"]) == ("not_assessed", reason)
    assert (result["density"], result["probabilities"], result["breasts"]) == (None, None, {})
    assert not any(image["used"] or image["probabilities"] for image in result["images"])


def test_bad_uploads_are_problems(running, tmp_path):
    def post(content, headers):
        return running.http.post("/v1/predictions", content=content, headers=headers)

    whole = save(study(), tmp_path)[0].read_bytes()
    assert "DICOM" in _problem(post(b"not dicom", DICOM), 422)
    assert "application/dicom" in _problem(post(whole, {"Content-Type": "image/png"}), 415)
    assert "closing boundary" in _problem(post(_related([whole])[:-9], RELATED), 422)
    assert "parts" in _problem(post(_related([b"x"] * 101), RELATED), 413)
    assert "max_upload_mb" in _problem(post(bytes(3 << 20), DICOM), 413)
    assert "max_upload_mb" in _problem(post(iter([bytes(1 << 20)] * 3), DICOM), 413)
    two = save([study("A")[0], study("B")[0]], tmp_path)
    assert "2 studies" in _problem(_post(running, two), 422)
    assert list(running.site.scratch.iterdir()) == []


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([b"--cut", b"--", b"\r\n", b"a: b", b"\xff"]) | st.binary(max_size=4))
)
def test_any_multipart_body_without_dicom_is_a_problem(running, pieces):
    _problem(running.http.post("/v1/predictions", content=b"".join(pieces), headers=RELATED), 422)


def test_unknown_things_are_problems(running):
    assert "PACS" in _problem(running.http.get("/v1/studies/1.2.3"), 404)
    assert "openapi" in _problem(running.http.get("/v2/studies"), 404)
    assert "accession_number" in _problem(running.http.get("/v1/studies"), 422)
    found = running.http.get("/v1/studies", params={"accession_number": "' OR 1=1 --"})
    assert found.json() == {"studies": []}


def test_a_readers_label_makes_a_study_trainable(running, tmp_path):
    images = study("LABEL")
    running.send(save(images, tmp_path))
    url = f"/v1/studies/{running.result(images[0].StudyInstanceUID)['study_instance_uid']}/label"
    _problem(running.http.put(url, json={"density": "e"}), 422)
    _problem(running.http.put(url, json={"density": "b" * 100_000}), 413)
    _problem(running.http.put("/v1/studies/1.2.3/label", json={"density": "b"}), 404)
    assert running.http.put(url, json={"density": "B"}).json() == {"density": "b"}
    assert densa_json("status", "--home", running.home)["studies"]["labelled"] == 1
    assert "densa_studies_labelled 1.0" in running.http.get("/metrics").text


def test_the_feed_and_the_history_give_a_studys_result(running, tmp_path):
    def changes(cursor):
        return running.http.get("/v1/changes", params={"cursor": cursor})

    images = study("FED", PatientID="a/b&c 1")
    cursor, uid = changes("now").json()["cursor"], images[0].StudyInstanceUID
    running.send(save(images[:1], tmp_path))
    entry = {"result": running.result(uid), "label": None}
    found = changes(cursor).json()["changes"]
    assert [each["result"] for each in found if uid in str(each)] == [entry["result"]]
    by_id = running.http.get("/v1/history", params={"patient_id": "a/b&c 1"})
    assert by_id.json() == running.http.get(f"/v1/studies/{uid}/history").json()
    assert by_id.json() == {"studies": [entry]}
    assert "not a cursor" in _problem(changes(""), 422)
    assert "restored" in _problem(changes("1-1-1-0123456789abcdef"), 410)
    assert "500" in _problem(running.http.get("/v1/changes?limit=501"), 422)
    assert "a/b" not in running.log.read_text()


def test_every_route_but_health_needs_a_token(running):
    paths = running.http.get("/openapi.json").json()["paths"]
    assert len(paths) == 13
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic eDp5"}):
        with httpx.Client(base_url=running.http.base_url, headers=headers, trust_env=False) as http:
            for path, methods in paths.items():
                response = http.request(*methods, path)
                if path in ("/healthz", "/readyz"):
                    assert response.status_code == 200
                else:
                    assert "densa token create" in _problem(response, 401)
                    assert response.headers["www-authenticate"] == "Bearer"


def test_scopes_expiry_and_revocation(running):
    home = ("--home", running.home)
    secret = densa_in_process(
        "token", "create", "viewer", "--scope", "read", "--days", 1, *home
    ).stdout
    viewer = {"Authorization": f"Bearer {secret.strip()}"}
    assert running.http.get("/v1/models", headers=viewer).json()["models"][0]["state"] == "serving"
    assert "scope predict" in _problem(running.http.post("/v1/predictions", headers=viewer), 403)
    assert secret.strip() not in densa_in_process("token", "list", *home).stdout
    running.site.db.execute("UPDATE tokens SET expires_at = '2020' WHERE name = 'viewer'")
    _problem(running.http.get("/v1/models", headers=viewer), 401)
    running.site.db.execute("UPDATE tokens SET expires_at = NULL")
    densa_in_process("token", "revoke", "viewer", *home)
    _problem(running.http.get("/v1/models", headers=viewer), 401)


@pytest.mark.slow
def test_without_a_model_studies_are_kept_and_assessed_once_there_is_one(bundle, tmp_path):
    images = study()
    paths, uid = save(images, tmp_path / "in"), images[0].StudyInstanceUID
    with RunningSite(tmp_path / "home") as running:
        running.send(paths)
        for result in (running.result(uid), _post(running, paths).json()):
            assert (result["status"], result["reason"]) == ("not_assessed", "no_model")
            assert result["density"] is None
            assert "densa model promote" in result["detail"]
        assert "promote" in _problem(running.http.get("/readyz"), 503)
        running.serve_model(bundle)
        assert running.result(uid)["status"] == "assessed"


def test_rest_over_tls(tmp_path):
    from enrollment.certificate_authority import CertificateAuthority
    from enrollment.coordinator_client import pinned_tls_context

    certificate_authority = CertificateAuthority(tmp_path)
    certificate_authority.create()
    certificate, key = map(str, certificate_authority.issue_server_certificate("127.0.0.1"))
    with RunningSite(
        tmp_path / "home", http__tls_certificate=certificate, http__tls_key=key
    ) as running:
        url, trust = (
            f"https://127.0.0.1:{running.port}/healthz",
            pinned_tls_context(certificate_authority.certificate()),
        )
        assert httpx.get(url, verify=trust, trust_env=False).json() == {"status": "ok"}
