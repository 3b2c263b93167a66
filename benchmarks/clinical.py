"""Survival and covariates on TCGA's gliomas and liver carcinomas, and on shuffled outcomes."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import napari_jigsaw_mil as jm
from benchmarks.common import header, real_data, row
from napari_jigsaw_mil.evaluation.survival_metrics import concordance

OUTCOME = {"time": "os_days", "event": "os_event"}
COVARIATES = {"glioma": "age,sex,grade", "liver": "age,sex,stage,grade"}
RIDGE = 300
SHUFFLED_PATIENTS = 120


def ridge_cox(x: np.ndarray, times: np.ndarray, events: np.ndarray) -> np.ndarray:
    at_risk = (times >= times[events, None]).astype(float)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        ratios = np.exp(risks := x @ weights)
        totals = at_risk @ ratios
        value = (np.log(totals) - risks[events]).sum() + RIDGE * weights @ weights / 2
        return value, ((1 / totals) @ at_risk * ratios - events) @ x + RIDGE * weights

    return minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x


def mean_feature_c_index(run: jm.Run) -> float:
    """Return that of a Cox model on 32 components of each patient's mean tile, on a run's folds."""
    patients = pd.DataFrame(run.record["slides"]).groupby("patient_id")
    tiles = [
        [jm.read_features(Path(path)).features for path in own] for _, own in patients["features"]
    ]
    means = np.stack([np.vstack(own).mean(0, dtype=float) for own in tiles])
    times, events, folds = patients[["time", "event", "fold"]].first().to_numpy().T
    events, values = events > 0, []
    for test in (folds == fold for fold in np.unique(folds)):
        components = make_pipeline(StandardScaler(), PCA(32, svd_solver="full"))
        x = components.fit(means[~test]).transform(means)
        risks = x[test] @ ridge_cox(x[~test], times[~test], events[~test])
        values.append(concordance(times[test], events[test], risks, np.ones((1, test.sum()))))
    return float(np.mean(values))


def figures(work: Path, name: str, seed: int) -> list[float]:
    data = real_data() / f"tcga_{name}"
    options = {"labels": data / "labels.csv", "covariates": COVARIATES[name], **OUTCOME}
    run = jm.train(data / "bags", work / f"{name}-{seed}", seed=seed, overwrite=True, **options)
    metrics = run.metrics
    return [
        mean_feature_c_index(run),
        metrics["baselines"]["image"]["c_index"],
        metrics["baselines"]["clinical"]["c_index"],
        metrics["c_index"],
        metrics["gain"]["value"],
        metrics["image_effects"][0]["value"],
    ]


def cohorts(work: Path) -> None:
    header(
        "Cohort | Mean feature | Image only | Clinical only | Both | Gain | Adjusted hazard ratio"
    )
    for name in COVARIATES:
        seeds = np.array([figures(work, name, seed) for seed in range(3)])
        row(name, *(f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})" for own in seeds.T))


def shuffled_run(work: Path, seed: int) -> dict[str, dict]:
    """Deal the outcomes of some liver patients out at random, and train a quick model."""
    data, random = real_data() / "tcga_liver", np.random.default_rng(seed)
    table = pd.read_csv(data / "labels.csv").drop_duplicates("patient")
    table, columns = table.sample(SHUFFLED_PATIENTS, random_state=random), list(OUTCOME.values())
    table[columns] = random.permutation(table[columns].to_numpy())
    table.to_csv(labels := work / "shuffled.csv", index=False)
    options = {"labels": labels, "covariates": COVARIATES["liver"], **OUTCOME}
    options |= {"model": "abmilp", "seed": seed}
    metrics = jm.train(data / "bags", work / "shuffled", overwrite=True, **options).metrics
    return {"Image only": metrics["baselines"]["image"], "With covariates": metrics}


def shuffled(work: Path, count: int) -> None:
    runs = [shuffled_run(work, seed) for seed in range(count)]
    header("Shuffled outcomes | C-index | Runs with log-rank p < 0.05 | With the plain test")
    for name in runs[0]:
        own = pd.DataFrame([run[name] for run in runs])
        plain = own["log_rank_chi_square"] > 3.841
        found = (f"{hits.sum()} of {count}" for hits in (own["log_rank_p"] < 0.05, plain))
        row(name, f"{own['c_index'].mean():.3f} ± {own['c_index'].sem():.3f}", *found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the runs")
    parser.add_argument("--shuffled", type=int, metavar="RUNS", help="shuffle outcomes instead")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if arguments.shuffled:
        shuffled(arguments.work, arguments.shuffled)
    else:
        cohorts(arguments.work)


if __name__ == "__main__":
    main()
