"""Clusters whose workers die. They are local, and listen on the loopback address alone."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from distributed import LocalCluster
from support import feature_cohort

import napari_jigsaw_mil as jm
from napari_jigsaw_mil import devices
from napari_jigsaw_mil.inputs.discovery import discover
from napari_jigsaw_mil.parallel import cluster
from napari_jigsaw_mil.parallel.mapping import check_devices, each_slide
from napari_jigsaw_mil.settings import Runtime

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@contextmanager
def workers_that_stay_dead(count):
    with LocalCluster(n_workers=0, **LOOPBACK) as local:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
        command += ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--nthreads", "1"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(count)]
        try:
            local.wait_for_workers(count, 120)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_slide_that_kills_its_worker_fails_alone_and_spares_the_others(tmp_path):
    def work(source, _):
        return os._exit(9) if source.slide_id == "a1" else source.slide_id

    sources = discover(feature_cohort(tmp_path, (3, 3)))
    with workers_that_stay_dead(2) as (address, workers):
        outcomes = list(each_slide(work, sources, Runtime(scheduler=address), jm.Progress()))
        assert [worker.poll() for worker in workers].count(None) == 1
    assert [outcome.result for outcome in outcomes] == ["a0", None, "a2", "b0", "b1", "b2"]
    assert outcomes[1].status == "failed"
    assert outcomes[1].note.startswith("a1.h5 killed the process")


def test_a_cluster_that_has_lost_all_its_workers_is_reported(monkeypatch):
    monkeypatch.setattr(cluster, "LOST_WORKERS_WAIT_S", 2)
    with (
        workers_that_stay_dead(1) as (address, _),
        pytest.raises(jm.JigsawError, match="has had no workers for 2 seconds"),
    ):
        list(cluster.on_cluster(lambda *_: os._exit(9), [0], address, jm.Progress()))


def test_a_cluster_that_never_gets_a_worker_is_noted_and_then_given_up(monkeypatch):
    monkeypatch.setattr(cluster, "FIRST_WORKER_WAIT_S", 3)
    notes = []
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as local,
        pytest.raises(jm.JigsawError, match="has had no workers"),
    ):
        progress = jm.Progress.in_lines(notes.append)
        list(cluster.on_cluster(max, [0], local.scheduler_address, progress))
    assert len(notes) == 1
    assert "has no workers" in notes[0]


def test_a_second_try_gives_its_result_or_its_error_from_another_process():
    def refuse(_):
        raise jm.JigsawError("No.")

    assert cluster._in_own_process(lambda _: os.getpid()) not in {None, os.getpid()}
    with pytest.raises(jm.JigsawError, match="No"):
        cluster._in_own_process(refuse)


def test_only_the_workers_need_the_device(monkeypatch, tmp_path):
    """The client is denied every device, and the worker's CPU stands for a GPU."""
    inputs = feature_cohort(tmp_path / "in")
    with workers_that_stay_dead(1) as (address, _):
        with pytest.raises(jm.JigsawError, match="no device 'cuda:99'"):
            check_devices(Runtime(scheduler=address, device="cuda:99"), jm.Progress())
        monkeypatch.setattr(devices, "_gpus", lambda: pytest.fail("The client sought a device."))
        run = jm.train(inputs, tmp_path / "run", scheduler=address, epochs=1, folds=2)
        assert set(jm.predict(run, inputs, scheduler=address)["status"]) == {"ok"}
    assert jm.load_model(run.folder).device == torch.device("cpu")
