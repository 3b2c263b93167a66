import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import classes

from napari_jigsaw_mil import JigsawError
from napari_jigsaw_mil.settings import Evaluation
from napari_jigsaw_mil.training.folds import TEST, inner_split, linked_groups, make_folds


def folds(targets, groups=None, splits=None, **options):
    targets = np.array(targets)
    groups = np.arange(len(targets)) if groups is None else np.array(groups)
    evaluation = Evaluation(split_column="split" if splits else None, **options)
    return make_folds(
        classes(targets.max() + 1),
        targets,
        groups,
        splits,
        [f"s{n}" for n in range(len(targets))],
        evaluation,
    )


@given(st.lists(st.integers(1, 5), min_size=15, max_size=60), st.integers(0, 99))
def test_patients_stay_together_and_every_fold_has_every_class(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    made = folds(groups % 3, groups, seed=seed, repeats=2)
    assert len(made.jobs) == 10
    for job in made.jobs:
        train, test = made.split(*job)
        assert not set(groups[train]) & set(groups[test])
        assert len(train) + len(test) == len(groups)
        assert set(groups[test] % 3) == {0, 1, 2}
        learn, stop = inner_split(classes(3), train, groups % 3, groups, (seed, 0))
        assert sorted([*learn, *stop]) == list(train)
        assert not set(groups[learn]) & set(groups[stop])


def test_seeds_and_repeats_give_other_folds():
    first, again, other = (
        folds([0, 1] * 20, seed=seed, repeats=2).assignment for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first[0], first[1])
    assert not np.array_equal(first[0], other[0])


def test_too_few_patients_for_the_folds():
    with pytest.raises(
        JigsawError, match=r"'b' has only 2 patients, too few for 5 folds\. Use --folds 2"
    ):
        folds([0] * 9 + [1] * 2)
    assert len(folds([0] * 9 + [1] * 2, folds=2).jobs) == 2
    assert "3 are used" in folds([0, 1] * 3).notes[0]


def test_groups_are_joined_through_any_column():
    groups = linked_groups(["p", "p", "q", "r", "s"], [None, "x", "x", None, None])
    assert len(set(groups[:3])) == 1
    assert len(set(groups)) == 3


def test_a_users_split_is_followed():
    made = folds([0, 1] * 8, splits=["Train"] * 10 + ["val"] * 2 + ["TEST "] * 4)
    assert (made.assignment[0] == TEST).tolist() == [False] * 12 + [True] * 4
    assert folds([0, 1] * 3, splits=list("223311")).assignment.tolist() == [[1, 1, 2, 2, 0, 0]]


def test_a_split_that_divides_a_patient_is_refused():
    with pytest.raises(JigsawError, match="s0 and s3 share a patient"):
        folds([0, 1, 1, 0], [0, 1, 2, 0], ["train", "train", "test", "test"])
