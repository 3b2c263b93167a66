"""What the name of a column says about it. Each pattern is for a whole `tables.header_key`."""

import re

_ID = r"(ids?|identifier|name|no|nr|num|number|nummer|code|barcode|key|uuid|uid|#|n°|nº)"
_QUALIFIER = r"(bcr|anon|anonymi[sz]ed|anonymous|pseudo|deid|deidentified|study|hospital|original"
_QUALIFIER += r"|orig|old|new|unique|internal|external|local|lab|tcga|submitter|hashed)"


def _identifier_of(subjects: str, with_id_only: str) -> re.Pattern[str]:
    """Fit ``patient``, ``Anon. patient ID 2`` and ``ID patient``, but not ``patient age``."""
    named = (
        rf"({subjects})s?{_QUALIFIER}?{_ID}*|({with_id_only}){_ID}+|{_ID}(of|du|de)?({subjects})"
    )
    return re.compile(rf"{_QUALIFIER}?({named})(\d|{_QUALIFIER}|\(.*\))?")


# Names that can only be those of slides, and with them names that a row counter may have too.
PLAIN_SLIDE_HEADER = re.compile(r"(slide|wsi|file|image|img|scan)s?(file)?(id|name|path|no|nr|#)?")
SLIDE_HEADER = re.compile(
    rf"{PLAIN_SLIDE_HEADER.pattern}|samples?(file)?(id|name|path|no|nr|#)?|id|name|path"
)
PERSON_HEADER = _identifier_of(
    r"patient(en)?|subject|subj|pat|participant|person|individual|donor|proband|pid|mrn|uhid"
    r"|pseudonym|medicalrecord|paciente|paziente|пациент|(患者|病人)(编号)?|住院号",
    with_id_only="pt|nhs|animal|mouse|rat|dog",
)
CASE_HEADER = _identifier_of(
    r"case|accession|specimenid|病理号", with_id_only="fall|caso|cas|eingangs"
)
PATIENT_HEADER = re.compile(f"{PERSON_HEADER.pattern}|{CASE_HEADER.pattern}")
MPP_HEADER = re.compile(r"(slide|scan)?(mpp|(microns?|[uμ]m)(per|/)(pixel|px))")
LABEL_HEADER = re.compile(r"(label|target)s?")
COUNTER_HEADER = re.compile(
    r"column\d+|unnamed:?\d*|index|idx|level0|#|n|x|n°|(row|line|s|sl|sr|serial|lfd)?(no|nr|number)"
    r"|row(id|names?|index)?|line|serial|counter|order"
)
BOOKKEEPING_HEADER = re.compile(
    r"split|fold|set|dataset|site|cent(er|re)|scanner|batch|notes?|comments?|index|unnamed:?\d*"
)
# Facts about a patient that tables carry along, and that are seldom what is to be predicted.
COVARIATE_HEADER = re.compile(
    r"(patient)?(age(years|atdiagnosis|\(.*\))?|sex|gender|race|ethnicity|smoker|smoking(status)?)"
)
_ENDPOINT = r"os|pfs|pfi|dfs|dfi|dss|rfs|efs"
TIME_HEADER = re.compile(rf"(?!age).*(time|day|week|month|year|surv|followup).*|{_ENDPOINT}")
EVENT_HEADER = re.compile(
    rf".*(event|cens|dead|death|died|deceased|vital).*|({_ENDPOINT}|surv.*)?(status)?"
)
