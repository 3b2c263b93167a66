import pytest

from napari_jigsaw_mil.errors import AmbiguousError
from napari_jigsaw_mil.labels.classes import name_classes, names_settle_positive

NEGATIVE_THEN_POSITIVE = """
IDH wildtype|IDH mutant, IDH-wild-type|IDH-mutant, IDHwt|IDHmut, WT|V600E, WT|nonsense,
BRAF_WT|BRAF_MUT, HER2-|HER2+, HER2−|HER2+, ER(-)|ER(+), -|+, -ve|+ve, HPV-ve|HPV+ve,
ER+/HER2-|ER+/HER2+, HER2neg|HER2pos, ER negative|ER positive, HER2-negative|HER2-low,
neg|pos, MSS|MSI, MSS|MSI-H, MSI-L|MSI-H, MSS/MSI-L|MSI-H, nonMSIH|MSIH, pMMR|dMMR,
MMR proficient|MMR deficient, low|high, low grade|high grade, TMB-low|TMB-high, LGD|HGD,
low-grade dysplasia|high-grade dysplasia, 0|1, -1|1, N0|N1, pN0|pN+, class_0|class_1, no|yes, N|Y,
FALSE|TRUE, non-tumor|tumor, no tumor|carcinoma, tumour free|tumour, nonresponder|responder,
non-responder|Responder, without metastasis|with metastasis, LVI absent|LVI present, alive|dead,
0:LIVING|1:DECEASED, survivor|non-survivor, stable|unstable, MGMT unmethylated|MGMT methylated,
HER2 not amplified|HER2 amplified, not detected|detected, normal|abnormal, normal|lesion,
benign|malignant, benign tumour|adenocarcinoma, control|case, normal_tissue|tumor_tissue,
adjacent normal|LUAD, non-neoplastic|adenoma, none|focal, BAP1 retained|BAP1 loss,
non-triple-negative|triple-negative, no_recurrence|recurrence
"""
UNSETTLED = """
LUAD|LUSC, missense|nonsense, 1|2, 10|11, 0.1|0.11, G1|G3, F|M, luminal|triple negative,
ER+/HER2-|ER-/HER2+, non-Hodgkin|thymoma, low grade|glioblastoma, stroma|tumor, left|right,
nodular|superficial, lower|upper, benign|normal
"""


def pairs(text):
    return [tuple(pair.strip().split("|")) for pair in text.split(",")]


@pytest.mark.parametrize("classes", pairs(NEGATIVE_THEN_POSITIVE), ids="|".join)
def test_the_positive_class_is_known_by_the_names_that_labs_use(classes):
    assert name_classes(classes, must_be_sure=True) == classes
    assert name_classes(classes[::-1]) == classes
    assert names_settle_positive(classes)


@pytest.mark.parametrize("classes", pairs(UNSETTLED), ids="|".join)
def test_a_threshold_needs_the_positive_class_where_the_names_do_not_give_it(classes):
    assert not names_settle_positive(classes)
    with pytest.raises(AmbiguousError, match="--positive") as asked:
        name_classes(classes, must_be_sure=True)
    assert (asked.value.option, set(asked.value.choices)) == ("positive", set(classes))
    for choice in classes:
        assert name_classes(classes, choice, must_be_sure=True)[1] == choice


def test_the_users_positive_class_overrides_the_names():
    assert name_classes(["HER2-", "HER2+"], "her2-") == ("HER2+", "HER2-")
    with pytest.raises(AmbiguousError, match="one of two classes"):
        name_classes(["HER2-", "HER2+"], "ER+")
