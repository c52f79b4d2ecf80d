"""Local inputs reach the pods through S3: a real API server and a real S3 server."""

import json
from pathlib import Path

import pytest

from tests.cluster.support import value_after
from trainer import storage
from trainer.cluster import uploads
from trainer.models.bert import Bert

ROW = '{"text": "a", "labels": []}\n'


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {
        "data/a/part.jsonl": ROW,
        "data/b/part.jsonl": ROW * 2,
        "data/b/notes.txt": "not data",
        "dev.jsonl": ROW * 3,
        "run/model/config.json": json.dumps(Bert(10, 8, 1, 1, 8, 128).to_json()),
        "run/model/model.safetensors": "weights",
        "run/model/tf_model.h5": "the same weights again",
        "run/seen.npz": "what it was trained on",
        "run/checkpoints/1": "not part of the model",
        "job.yaml": "dev: dev.jsonl\nmodel: run\n",
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_inputs_are_uploaded_once_and_their_paths_rewritten(
    namespace, bucket, files, cluster_command
):
    def submit():
        flags = f"--config job.yaml --train 'data/*/*.jsonl' --output {bucket}/run"
        said = cluster_command(f"submit --cpu-only -- {flags}").err
        job = namespace.jobs()["run"]
        namespace.set_conditions("run", "Succeeded")
        flags = ("--config", "--train", "--dev", "--model")
        return {flag: value_after(flag, job) for flag in flags}, said.count("Uploading")

    paths, uploads = submit()
    assert uploads == 4
    assert all(path.startswith(f"{bucket}/run/inputs/") for path in paths.values())
    assert storage.read_bytes(paths["--config"]) == (files / "job.yaml").read_bytes()
    assert storage.read_bytes(paths["--dev"]).decode() == ROW * 3
    parts = [storage.read_bytes(path).decode() for path in storage.expand(paths["--train"])]
    assert parts == [ROW, ROW * 2]
    assert storage.list_files(paths["--model"]) == ["config.json", "model.safetensors"]
    assert storage.exists(paths["--model"].removesuffix("model") + "seen.npz")
    assert len(storage.list_files(bucket)) == 7

    assert submit() == (paths, 0)

    (files / "dev.jsonl").write_text(ROW)
    changed, uploads = submit()
    assert uploads == 1
    assert [flag for flag in paths if paths[flag] != changed[flag]] == ["--dev"]
    assert storage.read_bytes(paths["--dev"]).decode() == ROW * 3


def test_a_teacher_is_uploaded_as_a_model_and_its_texts_as_data(
    namespace, bucket, files, cluster_command
):
    submit = f"submit --cpu-only -- --train dev.jsonl --output {bucket}/run --teacher"
    assert "error: --teacher ./absent" in cluster_command(f"{submit} ./absent", status=2).err
    cluster_command(f"{submit} run --unlabelled data/b/part.jsonl")
    job = namespace.jobs()["run"]
    assert storage.list_files(value_after("--teacher", job)) == ["config.json", "model.safetensors"]
    assert storage.read_bytes(value_after("--unlabelled", job)).decode() == ROW * 2


def test_a_corpus_is_uploaded(namespace, bucket, files, cluster_command):
    flags = f"--task retrieval --train dev.jsonl --corpus data/b/part.jsonl --output {bucket}/run"
    cluster_command(f"submit --cpu-only -- {flags}")
    assert storage.read_bytes(value_after("--corpus", namespace.jobs()["run"])).decode() == ROW * 2


def test_a_dry_run_or_a_refusal_uploads_nothing(namespace, bucket, files, cluster_command):
    run = f"-- --train dev.jsonl --output {bucket}/run"
    assert "Would upload dev.jsonl" in cluster_command(f"submit --cpu-only --dry-run {run}").err
    cluster_command(f"submit --cpu-only --env-from-secret missing {run}", status=2)
    assert storage.list_files(bucket) == []


def test_a_failed_upload_creates_no_job(namespace, bucket, files, cluster_command, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    cluster_command(f"submit --cpu-only -- --train dev.jsonl --output {bucket}/run", status=2)
    assert namespace.jobs() == {}


@pytest.mark.parametrize(
    ("flags", "folder"),
    [
        (
            "-- predict --model run --data dev.jsonl --output s3://b/new/p.jsonl",
            "s3://b/new/inputs",
        ),
        ("--upload-to s3://b/up -- evaluate --model run --data dev.jsonl", "s3://b/up"),
    ],
)
def test_where_other_commands_upload(render_job, files, flags, folder):
    assert value_after("--data", render_job(f"--cpu-only {flags}")).rsplit("/", 2)[0] == folder


def test_weights_that_only_pytorch_reads_are_refused_before_any_pod(
    namespace, bucket, files, cluster_command
):
    (files / "run/model/model.safetensors").rename(files / "run/model/pytorch_model.bin")
    storage.write_bytes(f"{bucket}/bert/pytorch_model.bin", b"weights")
    for model in ("run/model", f"{bucket}/bert"):
        run = f"-- --model {model} --train dev.jsonl --output {bucket}/run"
        assert "needs PyTorch" in cluster_command(f"submit --cpu-only {run}", status=2).err
    assert namespace.jobs() == {}
    own = cluster_command(f"submit --cpu-only --image example.com/own:1 {run}")
    assert "will fail unless its image has that" in own.err


def test_a_data_sets_folder_goes_with_all_its_splits():
    folder = Path(__file__).parents[1] / "data/layouts/beir"
    upload = uploads.plan(str(folder), "s3://bucket/inputs")
    sent = {path.removeprefix(f"{upload.target}/") for path in upload.files}
    assert sent == {"corpus.jsonl", "queries.jsonl", "qrels/train.tsv"}
