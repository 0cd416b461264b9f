"""What a typed text finds among stored names and IDs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birads.name_search import MAX_QUERY_WORDS, id_query, name_query, search_terms


def _finds(query, name="", patient_id=""):
    terms = search_terms(name, patient_id)
    return bool(query) and all(any(each in terms for each in spellings) for spellings in query)


@pytest.mark.parametrize(
    ("name", "finding", "not_finding"),
    [
        ("MÜLLER^ANNA", "Muller|mueller|Müller, A|anna mü", "ller|Muller Berta|Miller"),
        ("MUELLER^ANNA", "Müller", "Möller"),
        ("Doe^Jane^^Dr", "Jane Doe|doe,jane|DOE^JANE|J. Doe", "John Doe|%|^"),
        ("O'Brien-Strauß^Zoë", "obrien|O'Brien|strauss|Zoe", "brien"),
        ("van der Berg^Søs", "Berg|vanderberg|sos van der berg", "erg"),
        ("Yamada^Hanako=山田^花子=やまだ^はなこ", "山田|山田花子|山田　花子|ﾔﾏﾀﾞ|hanako", "田中"),
        ("Hong^Gildong=洪^吉洞=홍^길동", "홍길동|길동", "김"),
        ("ИВАНОВА^Юлия", "юлия иванова", "Петрова"),
    ],
)
def test_a_name_is_found_as_people_type_it(name, finding, not_finding):
    texts = f"{finding}|{not_finding}".split("|")
    assert "|".join(text for text in texts if _finds(name_query(text), name)) == finding


def test_an_id_is_found_whole_or_by_its_start_and_never_as_a_name():
    assert _finds(id_query("rd-p1", whole=True), patient_id="RD-P1")
    assert not _finds(id_query("rd-p1", whole=True), patient_id="RD-P10")
    assert _finds(id_query("0042", whole=False), patient_id="0042A17")
    assert not _finds(id_query("doe", whole=False), "Doe^Jane", "1")
    assert not _finds(name_query("rd"), "Doe^Jane", "RD-P1")


@given(st.text(max_size=64), st.text(max_size=64))
def test_any_name_or_id_finds_itself(name, patient_id):
    by_name, by_id = name_query(name), id_query(patient_id, whole=True)
    assert len(by_name) <= MAX_QUERY_WORDS
    assert all(_finds(query, name, patient_id) for query in (by_name, by_id) if query)
