"""Count everything afresh from the tables and the matching rule, as a reference for kept counts."""

from collections import Counter
from dataclasses import asdict

from agent.labels.label_status import read_label_status
from birads.label import current_labels_by_source
from birads.split import Split


def assert_counts_are_right(site):
    studies = [each for each in site.label_matches.studies() if each.usable]
    _assert_cohort_counts(site, [each for each in studies if each.labels.chosen])
    _assert_label_status(site, studies)
    images = dict(site.db.stream("SELECT reason, count(*) FROM images GROUP BY reason"))
    assert site.catalogue.count_by_reason() == {None: 0} | images
    assert site.studies.count() == site.db.value("SELECT count(*) FROM studies")
    outbox = dict(site.db.stream("SELECT state, count(*) FROM outbox GROUP BY state"))
    assert +Counter(site.outbox.count()) == outbox
    assert asdict(site.outbox.count_studies()) == _deliveries_by_study(site)
    if run := site.backfills.latest():
        sql = "SELECT state, count(*) FROM backfill_{} GROUP BY state"
        assert site.backfills.count_studies(run.id) == dict(site.db.stream(sql.format("studies")))
        assert site.backfills.count_queries(run.id) == dict(site.db.stream(sql.format("queries")))


def _deliveries_by_study(site):
    counts = {"sent": 0, "waiting": 0, "held": 0}
    for row in site.db.rows("SELECT DISTINCT study_uid FROM outbox"):
        entries = site.outbox.entries(row["study_uid"])
        settled = [(e.revision, e.state) for e in entries if e.state in ("sent", "held")]
        if any(each.is_due for each in entries):
            counts["waiting"] += 1
        elif settled:
            counts[max(settled)[1]] += 1
    return counts


def _assert_cohort_counts(site, labelled):
    withdrawn = site.cohorts.withdrawn()

    def allowed_in(split):
        allows_all = site.settings.labels.allows_influenced_labels(split)
        return [
            each
            for each in labelled
            if each.person not in withdrawn and (allows_all or each.labels.independent)
        ]

    patients = {
        split: len({each.person for each in allowed_in(split) if each.split is split})
        for split in Split
    }
    assert site.cohorts.count() == (len(labelled), patients)
    fit = {each.person: each.split for each in allowed_in(Split.TEST)}
    found = site.cohorts.patients_fit_to_test()
    assert (len(found), dict(found)) == (len(fit), fit)
    trained = site.cohorts.used_by("job", [Split.TRAIN, Split.VALIDATION])
    unseen = sum(split is Split.TEST and person not in trained for person, split in fit.items())
    assert not site.cohorts.surely_has_unseen_patients(unseen + 1)


def _assert_label_status(site, studies):
    labelled = [each for each in studies if each.labels.chosen]
    chosen = [each.labels.chosen for each in labelled]
    waiting = [
        label.accession or label.study_uid
        for history in site.label_matches.without_study()
        for label in [*current_labels_by_source([each.label for each in history]).values()][:1]
    ]
    subgroups = {
        "race": Counter(each.labels.race or "unknown" for each in labelled),
        "age": Counter(_decade(each.age) for each in labelled),
    }
    expected = {
        "labelled": len(labelled),
        "influenced": sum(each.influenced for each in chosen),
        "independent": sum(bool(each.labels.independent) for each in labelled),
        "categories": Counter(each.label.density for each in chosen),
        "sources": Counter(each.label.source for each in chosen),
        "splits": Counter(each.split for each in labelled),
        "subgroups": subgroups if site.settings.labels.subgroups else {},
        "studies_without_label": _listed(e for e in studies if not e.labels.chosen),
        "labels_without_study": {"count": len(waiting), "examples": waiting[:20]},
        "conflicts": {
            conflict: _listed(each for each in studies if each.labels.conflict is conflict)
            for conflict in filter(None, (each.labels.conflict for each in studies))
        },
    }
    status = asdict(read_label_status(site))
    for name in ("categories", "sources", "splits"):
        status[name] = +Counter(status[name])
    for name, value in expected.items():
        assert status[name] == value, (name, status[name], value)
    assert [*status["conflicts"]] == [*expected["conflicts"]]


def _listed(studies):
    names = [each.accession or each.uid for each in studies]
    return {"count": len(names), "examples": names[:20]}


def _decade(age):
    return "unknown" if age is None else "90+" if age >= 90 else f"{age // 10}0-{age // 10}9"
