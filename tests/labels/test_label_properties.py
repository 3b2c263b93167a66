"""However a table is laid out, a slide gets its own label and patient, or the user is asked."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from label_cases import join, write_book

from napari_jigsaw_mil.errors import AmbiguousError

randoms = st.randoms(use_true_random=True)
EXTRAS = {
    "": lambda n, rng: range(n),
    "id": lambda n, rng: range(1, n + 1),
    "No": lambda n, rng: range(1, n + 1),
    "Slide No": lambda n, rng: range(1, n + 1),
    "entry": lambda n, rng: range(1, n + 1),
    "age": lambda n, rng: [rng.randint(1, 60) for _ in range(n)],
    "size": lambda n, rng: [rng.randint(1, 40) for _ in range(n)],
    "sex": lambda n, rng: [rng.choice("fm") for _ in range(n)],
    "ER": lambda n, rng: rng.sample(["pos", "neg"] * n, n),
    "scan_id": lambda n, rng: rng.sample(range(1, n + 1), n),
    "lab code": lambda n, rng: rng.sample(range(1, 2 * n), n),
    "accession": lambda n, rng: rng.sample(range(1, n + 1), n),
}


class Study:
    """Slides with their true labels and patients, and a table in which some rows have no slide."""

    def __init__(self, rng):
        count = rng.randint(12, 40)
        prefix = rng.choice(["", "", "s"])
        names = [f"{prefix}{n}" for n in rng.sample(range(1, count + rng.choice([1, 9])), count)]
        people = [n // rng.choice([1, 2, 3]) + 1 for n in range(count)]
        labels = rng.sample(["benign", "tumour"] * (count // 2 + 1), count)
        self.slides = rng.sample(names, count - rng.choice([0, 3]))
        self.labels = dict(zip(names, labels, strict=True))
        self.people = dict(zip(names, people, strict=True))
        self.columns = {
            rng.choice(["slide", "File name", "sample", "Präparat"]): names,
            rng.choice(["patient", "MRN"]): [f"p{person}" for person in people],
            rng.choice(["label", "diagnosis"]): labels,
        }

    def rows(self, rng, extras=()):
        count = len(self.labels)
        columns = self.columns | {name: list(EXTRAS[name](count, rng)) for name in extras}
        header = rng.sample(list(columns), len(columns))
        order = rng.choice([range(count), rng.sample(range(count), count)])
        return [header, *([columns[name][row] for name in header] for row in order)]

    def check(self, labelled):
        found = dict(zip(self.slides, labelled.sources, strict=True))
        assert {name: m.label for name, m in found.items()} == {n: self.labels[n] for n in found}
        pairs = {(self.people[name], source.patient) for name, source in found.items()}
        assert len(pairs) == len({true for true, _ in pairs}) == len({name for _, name in pairs})


def as_text(rows):
    return "\n".join(",".join(map(str, row)) for row in rows)


@settings(max_examples=100)
@given(randoms)
def test_the_order_of_rows_and_columns_changes_nothing(tmp_path_factory, rng):
    study = Study(rng)
    study.check(join(tmp_path_factory.getbasetemp(), study.slides, as_text(study.rows(rng))))


@settings(max_examples=400)
@given(randoms, st.lists(st.sampled_from(list(EXTRAS)), min_size=1, max_size=3, unique=True))
def test_an_unrelated_column_changes_nothing_or_is_asked_about(tmp_path_factory, rng, extras):
    study, folder = Study(rng), tmp_path_factory.getbasetemp()
    table, answers = as_text(study.rows(rng, extras)), {}
    truth = dict(zip(["id_column", "patient_column", "target"], study.columns, strict=True))
    while True:
        try:
            return study.check(join(folder, study.slides, table, **answers))
        except AmbiguousError as asked:
            assert asked.option not in answers
            assert truth[asked.option] in asked.choices
            answers[asked.option] = truth[asked.option]


@given(randoms, st.booleans())
def test_an_unrelated_sheet_changes_nothing_or_is_asked_about(tmp_path_factory, rng, is_hidden):
    study, folder = Study(rng), tmp_path_factory.getbasetemp()
    other = rng.choice([Study(rng).rows(rng), [["class", "count"], ["benign", 7], ["tumour", 9]]])
    sheets = dict(rng.sample([("Cases", study.rows(rng)), ("Other", other)], 2))
    book = write_book(folder / "study.xlsx", sheets, hidden=["Other"] * is_hidden)
    with suppress(*[] if is_hidden else [AmbiguousError]):
        study.check(join(folder, study.slides, book))
    study.check(join(folder, study.slides, book, sheet="Cases"))


@settings(max_examples=100)
@given(randoms)
def test_slides_are_one_patient_exactly_where_identifiers_chain_them(tmp_path_factory, rng):
    names = [f"s{n}" for n in range(14)]
    ids = {
        header: {name: rng.choice(["NA", rng.randint(1, 25), rng.randint(1, 25)]) for name in names}
        for header in ("patient", "MRN", "case")
    }
    groups = [{name} for name in names]
    for column in ids.values():
        for value in set(column.values()) - {"NA"}:
            linked = [group for group in groups if any(column[name] == value for name in group)]
            groups = [group for group in groups if group not in linked] + [set().union(*linked)]
    labels = [[name, ids["patient"][name], ids["MRN"][name], "a"] for name in names]
    slides = [[name, ids["case"][name]] for name in names]
    sources = join(
        tmp_path_factory.getbasetemp(),
        names,
        as_text([["slide", "patient", "MRN", "label"], *rng.sample(labels, len(names))]),
        as_text([["slide", "case"], *slides]),
    ).sources
    for source in sources:
        same = {s.slide_id for s in sources if s.patient_id == source.patient_id}
        assert same in groups
