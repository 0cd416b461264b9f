"""The console's search among 500,000 studies, all of whose names are still kept."""

import argparse
import random
import statistics
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

from agent.home.site import Site
from agent.results.worklist import load_worklist_page
from benchmarks.product import new_site
from birads.header import PatientStudyAttributes
from enrollment.scopes import Role

ROUNDS = 7
_SYLLABLES = ("an", "ber", "chi", "do", "el", "gar", "ko", "lin", "ma", "ni", "ro", "son")
_SEARCHES = {
    "a whole ID": "RD-P70",
    "the start of an accession number": "0000070",
    "a rare name": "anna mueller",
    "a common name": "ma",
    "a text that matches nothing": "nobody at all",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500_000)
    with tempfile.TemporaryDirectory() as work:
        site = filled(Path(work, "home"), parser.parse_args().studies)
        for name, text in _SEARCHES.items():
            times = []
            for _ in range(ROUNDS):
                start = time.process_time()
                page = load_worklist_page(site, "all", text, "", "a benchmark")
                times.append(1000 * (time.process_time() - start))
            print(f"{name:36}{statistics.median(times):7.1f} ms of CPU, {len(page.rows)} rows")


def filled(home: Path, size: int) -> Site:
    """Write only the rows that a search reads, and keep no counts."""
    site, draw = new_site(home), random.Random(0)
    site.users.add("reader", Role.READER, None)
    for row in site.db.rows("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
        site.db.execute(f"DROP TRIGGER {row['name']}")
    with site.db.transaction():
        for number in range(size):
            uid, accession, patient_id = f"1.2.{number}", f"{number:07}A", f"RD-P{number}"
            patient = site.patients.pseudonym("", patient_id)
            day = date.today() - timedelta(days=(size - number) // 100)
            words = ("".join(draw.choices(_SYLLABLES, k=length)) for length in (3, 2))
            name = "MÜLLER^ANNA" if number == 70 else "^".join(words)
            dates = {"study_date": f"{day:%Y%m%d}", "changed_at": str(day)}
            site.db.insert("studies", {"uid": uid, "reference": uid, **dates})
            site.db.insert("accessions", {"study_uid": uid, "accession": accession})
            site.db.insert("patients", {"pseudonym": patient, "split": "train"})
            site.db.insert("images", {"study_uid": uid, "patient": patient, "received_at": ""})
            named = {"PatientName": name, "PatientID": patient_id}
            site.identities.keep(
                uid, patient, PatientStudyAttributes(character_set=(), attributes=named)
            )
    return site


if __name__ == "__main__":
    main()
