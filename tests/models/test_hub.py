"""Revisions, partial caches and `submit`'s check, with the hub's real client."""

import json
import shutil
import threading

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

from tests import runs
from tests.models.hub_server import NAME, Hub
from trainer import storage
from trainer.errors import TrainerError, UsageError
from trainer.inference import saved
from trainer.models import hub
from trainer.models.pretrained import describe


@pytest.fixture
def server(tmp_path, monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


@pytest.fixture
def bert(tmp_path):
    return runs.write_model(tmp_path / "bert")


def with_modules(folder, encoder=""):
    """Make it a model of sentence-transformers, with its encoder at the top or in a folder."""
    parts = {"Transformer": encoder, "Pooling": "1_Pooling", "Dense": "2_Dense"}
    own = list(folder.iterdir())
    for part in parts.values():
        (folder / part).mkdir(exist_ok=True)
    for path in own:
        path.rename(folder / encoder / path.name)
    listed = [{"type": f"sentence_transformers.models.{k}", "path": v} for k, v in parts.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    (folder / "2_Dense/config.json").write_text('{"in_features": 16, "out_features": 2}')
    dense = {"linear.weight": np.ones((2, 16), "f4"), "linear.bias": np.ones(2, "f4")}
    safetensors.numpy.save_file(dense, folder / "2_Dense/model.safetensors")
    return folder


def test_a_revision_is_a_branch_or_a_commit(server, bert, tmp_path):
    first = server.push(bert, "v1")
    second = server.push(runs.write_model(tmp_path / "wider", hidden=32))
    for revision, commit, width in (("", second, 32), ("@v1", first, 16), (f"@{first}", first, 16)):
        model = describe(NAME + revision)
        assert (model.location.commit, model.config.hidden_size) == (commit, width)
    with pytest.raises(UsageError, match="has no revision v2 of owner/model"):
        describe(f"{NAME}@v2")
    with pytest.raises(UsageError, match="neither a folder here nor a model"):
        describe("owner/other@v1")


def test_a_run_records_its_commit_and_resumes_with_it_on_a_new_machine(server, bert, tmp_path):
    first, run = server.push(bert), tmp_path / "run"
    flags = ("--model", NAME, "--train", runs.write_rows(tmp_path / "rows", runs.ROWS[:8]))
    flags += ("--max-steps", 2, "--checkpoint-every", 1, "--dev-fraction", 0, "--output", run)
    assert f"(commit {first[:7]})" in runs.here(*flags)
    losses = runs.losses(run)
    runs.rewind(run, 1)
    server.push(runs.write_model(tmp_path / "wider", hidden=32))
    shutil.rmtree(tmp_path / "cache")
    assert "Resuming from the checkpoint of step 1" in runs.here(*flags)
    assert runs.losses(run) == losses
    assert json.loads((run / "config.json").read_text())["model_commit"] == first

    for uploaded in (run / "model", run):
        model = saved.read_trained(f"{NAME}@{server.push(uploaded, 'trained')}")
        assert (saved.seen_texts_of(model.pretrained.location) is not None) == (uploaded == run)
        assert saved.read_snapshot(model).weights.keys() == runs.weights(run).keys()


@pytest.mark.parametrize("encoder", ["", "0_Transformer"])
def test_what_is_cached_needs_no_network(server, bert, encoder):
    server.push(with_modules(bert, encoder))
    assert (hub.folder(NAME, weights=True) / "model.safetensors").exists()
    assert describe(NAME).recipe.dense[0].outputs == 2
    before = server.requests
    assert len(describe(NAME).dense_weights) == 2
    assert (hub.folder(NAME, weights=True) / "model.safetensors").exists()
    assert server.requests == before


@pytest.mark.parametrize("listed", [True, False])
def test_a_partial_cache_is_completed_from_its_own_commit(
    server, bert, tmp_path, monkeypatch, capsys, listed
):
    commit = server.push(with_modules(bert))
    earlier = ["config.json", "vocab.txt", "model.safetensors"]
    if listed:  # Then the cache knows which files there are.
        huggingface_hub.snapshot_download(NAME, allow_patterns=earlier)
    for name in earlier:
        huggingface_hub.hf_hub_download(NAME, name)
    server.push(runs.write_model(tmp_path / "wider", hidden=32))

    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        model = describe(NAME)
        assert (model.location.with_weights() / "model.safetensors").exists()
        assert ("lacks modules.json" if listed else "may lack") in capsys.readouterr().err
        assert isinstance(model.recipe_or_error, TrainerError) == listed
    model = describe(NAME)
    assert (model.location.commit, model.recipe.pooling) == (commit, ("cls",))


def test_a_commit_that_cannot_be_listed_is_not_exchanged_for_another(server, bert, tmp_path):
    server.unlisted = server.push(runs.write_model(tmp_path / "wider", hidden=32), "old")
    server.push(bert)
    with pytest.raises(TrainerError):
        hub.locate(NAME)
    revision = huggingface_hub.HfApi().resolve_revision(NAME)  # as transformers caches it
    for name in ("config.json", "vocab.txt"):
        assert server.unlisted in huggingface_hub.hf_hub_download(NAME, name, revision=revision)
    model = describe(NAME)
    assert (model.location.commit, model.config.hidden_size) == (server.unlisted, 32)


def test_a_pinned_commit_is_never_exchanged_for_another(server, bert, tmp_path):
    server.unlisted = server.push(runs.write_model(tmp_path / "wider", hidden=32), "old")
    server.push(bert)
    for name, commit in ((f"{NAME}@{server.unlisted}", None), (NAME, server.unlisted)):
        with pytest.raises(TrainerError):
            hub.locate(name, commit)


def submit(model, status):
    flags = ("--gpus-per-worker", 1, "--dry-run", "--", "--model", model, "--train", "s3://b/rows")
    return runs.here("submit", *flags, "--output", "s3://b/run", status=status)


@pytest.mark.parametrize("encoder", [None, "0_Transformer"])
def test_submit_refuses_an_unsupported_type(server, bert, encoder):
    server.push(bert, "good")
    (bert / "config.json").write_text('{"model_type": "gpt2"}')
    server.push(with_modules(bert, encoder) if encoder else bert)
    for model in (bert, NAME):
        said = submit(model, status=2)
        assert "'gpt2'" in said
        assert "modernbert" in said
    assert "supported" not in submit(f"{NAME}@good", status=0)
    assert "only the job will show" in submit("owner/private", status=0)


def test_submit_looks_into_a_run_in_s3(bucket):
    storage.write_bytes(f"{bucket}/run/model/config.json", b'{"model_type": "gpt2"}')
    assert "'gpt2'" in submit(f"{bucket}/run", status=2)
    assert "only the job will show" in submit(f"{bucket}/later", status=0)
