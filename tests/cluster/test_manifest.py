"""`submit --dry-run`: what each flag renders, and what is refused without a cluster."""

import subprocess
import sys

import pytest
import yaml

from tests import support
from tests.cluster.support import container, pod, rank_arguments, value_after, variables

S3_RUN = "--train s3://b/train.jsonl --output s3://b/runs/My_Run.2/"


@pytest.fixture
def patch(tmp_path):
    def write(text):
        (tmp_path / "patch.yaml").write_text(text)
        return f"--patch {tmp_path / 'patch.yaml'}"

    return write


def worker_patch(spec):
    return f"spec: {{mpiReplicaSpecs: {{Worker: {{template: {{spec: {spec}}}}}}}}}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--name My_Job", "such as my-job"),
        ("--name 1st", "such as job-1st"),
        (f"--name {'a' * 54} --workers 11", "at most 53"),
        ("--namespace Team.A", "--namespace takes"),
        ("--image Registry/My Image", "unknown argument Image"),
        ("--image https://example.com/trainer", "--image takes"),
        ("--memory 25GB", "not a Kubernetes quantity. Write 25Gi"),
        ("--memory 512m", "0.512 bytes to Kubernetes, too little to load TensorFlow. Write 512Mi"),
        ("--memory 16", "Write 16Gi"),
        ("--memory 16gi", "Write 16Gi"),
        ("--memory 1Mi", "such as 16Gi"),
        ("--cores-per-worker 0", "--cores-per-worker takes"),
        ("--cores-per-worker 4Gi", "--cores-per-worker takes"),
        ("--cores-per-worker four", "--cores-per-worker takes"),
        ("--workers 0", "--workers takes"),
        ("--workers 2 --min-workers 3", "Raise --workers"),
        ("--min-workers 1 --discard-results", "must outlive any one worker"),
        ("--min-workers 1 -- doctor", "--min-workers is for train"),
        ("-- export --model s3://b/run --format pb --output s3://b/m.pb", "Pass --cpu-only"),
        ("--label team", "--label takes KEY=VALUE"),
        ("--label 'team=a b'", "--label takes KEY=VALUE"),
        ("--label training.kubeflow.org/job-name=a", "cannot set"),
        ("--label kueue.x-k8s.io/queue-name=a", "Use --queue a"),
        ("--annotation trainer/output=a", "cannot set"),
        ("--resource nvidia.com/gpu=2", "Use --gpus-per-worker"),
        ("--resource efa=1", "--resource takes"),
        ("--resource rdma/hca=0.5", "--resource takes"),
        ("--ephemeral-storage 50", "such as 50Gi"),
        ("--ephemeral-storage 50GB", "such as 50Gi"),
        ("--priority-class High", "--priority-class takes"),
        ("--ttl 7", "--ttl takes"),
        ("--deadline 90", "such as 90m"),
        ("--node-selector gpu", "pool=gpu"),
        ("--toleration team:Never", "NoSchedule"),
        ("--gpu-type 'Tesla T4'", "label's value"),
        ("--ranks-per-worker 2", "one rank on each GPU"),
        ("--env HF_ENDPOINT", "NAME=VALUE"),
        ("--env CUDA_VISIBLE_DEVICES=3", "follows from --gpus-per-worker"),
        ("--wait", "nothing to wait for"),
        ("--upload-to here", "s3://BUCKET/FOLDER"),
        ("--train train.jsonl", "--train goes after `--`"),
        ("-- --workers 2", "--workers goes before `--`"),
        ("-- predcit", "Did you mean predict?"),
        ("-- --batch-sise 4", "Did you mean --batch-size?"),
        ("-- --batch-size 0", "--batch-size takes"),
        ("-- --config nowhere.yaml", "nowhere.yaml does not exist"),
        (f"-- {S3_RUN} --overwrite", "again at each retry"),
        ("-- --train s3://b/t.jsonl --output gs://b/run", "AWS_ENDPOINT_URL"),
        ("-- --train s3://b/t.jsonl", "would vanish"),
        ("-- --train s3://b/t.jsonl --output runs/a", "would vanish"),
        ("--volume-claim v -- --train /data/t.jsonl --output /data/../tmp", "would vanish"),
        ("-- predict --model s3://b/run --data s3://b/t.jsonl --output p.jsonl", "would vanish"),
        ("--discard-results -- --train train.jsonl", "the pods cannot read --train"),
        ("-- --train /dev/null --output s3://b/run", "Save it as a file"),
        ("-- --train missing.jsonl --output s3://b/run", "missing.jsonl does not exist"),
    ],
)
def test_refusals(cluster_command, flags, message):
    refusal = cluster_command(f"submit --gpus-per-worker 1 --dry-run {flags}", status=2)
    assert message in refusal.err
    assert refusal.out == ""


@pytest.mark.parametrize(
    "flags",
    [
        "--env AWS_SECRET_ACCESS_KEY=hunter2",
        "--env HF_TOKEN=hunter2",
        "--env https_proxy=http://me:hunter2@proxy:3128",
        "--env HF_ENDPOINT=https://hunter2@mirror.example.com",
        "--env https_proxy=me:hunter2@proxy:3128",
        "--env MLFLOW_TRACKING_URI=postgresql://me:a/hunter2@db/mlflow",
        "--env MIRROR=https://example.com/a?x=1&access_token=hunter2",
        "--env MIRROR=https://example.com/a?X-Amz-Signature=hunter2",
        "--env MIRROR=https://example.com/a?sv=1&sig=hunter2",
        "--env 'DATABASE=Server=db;Password=hunter2'",
        "--env 'OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer hunter2'",
        "--env PGPASSWORD=hunter2",
        "--env AZURE_STORAGE_KEY=hunter2",
        "--env INNOCENT=my-hunter2-of-this-machine",
        "--annotation source=https://me:hunter2@example.com/repo",
        "--annotation example.com/api-token=hunter2",
        "--discard-results -- --train s3://bucket/rows?X-Amz-Signature=hunter2",
        "--env hunter2",
        "--env-from-secret KEY=hunter2",
        "-- --output s3://me:hunter2@bucket/run",
    ],
)
def test_a_credential_reaches_neither_the_manifest_nor_the_message(
    cluster_command, flags, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hunter2-of-this-machine")
    assert "hunter2" not in str(cluster_command(f"submit --cpu-only --dry-run {flags}", status=2))


def test_nor_does_one_in_a_patch(cluster_command, tmp_path):
    worker = {"name": "worker", "env": [{"name": "HF_TOKEN", "value": "hunter2"}]}
    patch = {"mpiReplicaSpecs": {"Worker": {"template": {"spec": {"containers": [worker]}}}}}
    (tmp_path / "patch").write_text(yaml.dump({"spec": patch}))
    said = str(cluster_command(f"submit --cpu-only --dry-run --patch {tmp_path}/patch", status=2))
    assert "HF_TOKEN" in said
    assert "hunter2" not in said


def test_what_only_resembles_a_credential_passes(render_job):
    given = {
        "TOKENIZERS_PARALLELISM": "false",
        "AWS_WEB_IDENTITY_TOKEN_FILE": "/var/run/token",
        "TRAINER_S3_SSE_KMS_KEY_ID": "arn:aws:kms:us-east-1:1:key/a",
        "HF_ENDPOINT": "https://mirror.example.com:8443/hub/me@main?format=json",
        "no_proxy": "localhost,.svc:443",
    }
    flags = " ".join(f"--env {name}={value}" for name, value in given.items())
    flags += f" --image example.com:5000/trainer:1@sha256:{'0' * 64} --toleration api-key=a"
    job = render_job(f"--gpus-per-worker 1 {flags} -- {S3_RUN} --token-cap=512 --text-column=token")
    assert variables(job, "Launcher") == given


@pytest.mark.parametrize(
    ("image", "policy"),
    [
        ("example.com/trainer:1", "Always"),
        (f"example.com/trainer@sha256:{'0' * 64}", None),
        ("localhost/trainer:1", None),
        ("trainer:1", None),
    ],
)
def test_a_node_asks_the_registry_what_a_tag_stands_for(render_job, image, policy):
    job = render_job(f"--cpu-only --image {image}")
    assert {container(job, r).get("imagePullPolicy") for r in ("Launcher", "Worker")} == {policy}


def test_credentials_go_by_reference_and_only_to_the_workers(cluster_command):
    flags = "--env-from-secret aws --service-account role --env NCCL_DEBUG=INFO"
    done = cluster_command(f"submit --gpus-per-worker 1 --dry-run {flags} -- {S3_RUN}")
    job, _ = yaml.safe_load_all(done.out)
    assert container(job, "Worker")["envFrom"] == [{"secretRef": {"name": "aws"}}]
    assert "envFrom" not in container(job, "Launcher")
    assert pod(job, "Worker")["serviceAccountName"] == "role"
    assert variables(job, "Worker") == variables(job, "Launcher") == {"NCCL_DEBUG": "INFO"}
    assert "test-secret-key" not in done.out
    assert job["metadata"]["name"] == "my-run-2"
    assert done.err == ""


def test_warnings(cluster_command):
    submit = "submit --cpu-only --dry-run"
    assert "results will vanish" in cluster_command(submit).err
    assert cluster_command(f"{submit} --discard-results").err == ""
    assert "credentials do not travel" in cluster_command(f"{submit} -- {S3_RUN}").err


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--workers 4", "about 99% of their time on that. --gradient-rank 16"),
        ("--workers 4 -- --gradient-rank 8", None),
        ("--workers 4 --resource rdma/hca=1", None),
        ("--workers 2 -- --batch-size 2048", "Or --batch-size 16384"),
        ("--workers 2 -- --batch-size 8192", None),
        ("--workers 5", "leaves each of 5 GPUs 6.4 rows a step"),
        ("--workers 5 -- --batch-size 40 --gradient-rank 8", None),
        ("--workers 5 -- doctor", None),
        ("--image trainer:1", "names no registry"),
        ("--image me/trainer:1.0", "names no registry"),
        ("--image example.com/trainer:1", None),
        ("--image localhost:5000/trainer", None),
        ("--resource vpc.amazonaws.com/efa=1", "NCCL uses plain TCP"),
        ("--resource vpc.amazonaws.com/efa=1 --image example.com/trainer:1-efa", None),
    ],
)
def test_warnings_about_a_gpu_job(cluster_command, flags, warning):
    said = cluster_command(f"submit --gpus-per-worker 1 --dry-run --discard-results {flags}").err
    assert warning in said if warning else said == ""


def test_different_outputs_get_different_names(render_job):
    outputs = ["lr1/seed0", "runs/lr2/seed0", "离婚/seed0", "劳动/seed0", "离婚", "7"]
    outputs += [f"{start}/{'long-' * 20}/seed0" for start in "ab"]
    jobs = [render_job(f"--cpu-only -- --output s3://b/{output}") for output in outputs]
    names = [job["metadata"]["name"] for job in jobs]
    assert names[:2] == ["lr1-seed0", "lr2-seed0"]
    assert len(set(names)) == len(outputs)


def test_gke_autopilot_gets_a_selector_and_no_other_clouds_labels(render_job):
    job = render_job("--gpus-per-worker 1 --gpu-type nvidia-l4 --spot --gke-autopilot")
    assert "affinity" not in pod(job, "Worker")
    assert pod(job, "Worker")["nodeSelector"] == {
        "cloud.google.com/gke-accelerator": "nvidia-l4",
        "cloud.google.com/gke-spot": "true",
    }


def test_export_gets_no_device_flag(render_job):
    command = "export --model s3://b/run --format savedmodel --output s3://b/serving/1"
    job = render_job(f"--cpu-only -- {command}")
    assert (rank_arguments(job), job["metadata"]["name"]) == (command.split(), "serving-1")


def test_a_job_can_save_when_stopped_and_frees_its_gpus_when_done(render_job):
    job = render_job("--gpus-per-worker 1 --deadline 1h30m --retries 5 --queue team-a")
    policy = {"backoffLimit": 5, "activeDeadlineSeconds": 5400, "suspend": True}
    assert job["spec"]["runPolicy"] == policy | {"cleanPodPolicy": "All"}
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"
    assert job["spec"]["launcherCreationPolicy"] == "WaitForWorkersReady"
    assert pod(job, "Worker")["terminationGracePeriodSeconds"] >= 120
    assert pod(job, "Worker")["volumes"][0]["emptyDir"] == {"medium": "Memory"}
    assert container(job, "Worker")["volumeMounts"][0]["mountPath"] == "/dev/shm"


def test_a_volume_claim_keeps_the_run(render_job):
    job = render_job("--cpu-only --name a --volume-claim disk -- --train /data/train.jsonl")
    assert value_after("--train", job) == "/data/train.jsonl"
    assert value_after("--output", job) == "/data/runs/a"
    assert {"name": "data", "mountPath": "/data"} in container(job, "Worker")["volumeMounts"]
    assert pod(job, "Worker")["securityContext"]["fsGroup"] == 1000


@pytest.mark.parametrize(
    ("command", "retries"),
    [
        ("doctor --json", 0),
        ("evaluate --model s3://b/run --data s3://b/dev.jsonl", 3),
        ("predict --model s3://b/run --data s3://b/new.jsonl --output s3://b/labels.jsonl", 3),
        ("embed --model owner/bert --data s3://b/new.jsonl --output s3://b/vectors.npy", 3),
    ],
)
def test_other_commands(render_job, command, retries):
    job = render_job(f"--gpus-per-worker 2 -- {command}")
    assert rank_arguments(job) == [*command.split(), "--device", "gpu"]
    assert job["spec"]["runPolicy"]["backoffLimit"] == retries


def test_a_job_file_with_nowhere_to_go_becomes_flags(render_job, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "train: /data/t.csv\nepochs: 2\nseed: 1\nlabel-column: [a, b]\nlowercase: false\n"
        "bias-correction: true\nprofile: false\n"
    )
    job = render_job(f"--cpu-only --volume-claim v -- --config {tmp_path}/job.yaml --seed=7")
    assert " ".join(rank_arguments(job)) == (
        "train --seed=7 --output /data/runs/train --train /data/t.csv --epochs 2.0 "
        "--label-column a --label-column b --no-lowercase --bias-correction --device cpu"
    )


def test_kubernetes_is_kept_from_expanding_dollars(render_job):
    job = render_job("--cpu-only --env 'A=$(HOME)' -- --output 's3://b/$(A)'")
    assert variables(job, "Worker")["A"] == "$$(HOME)"
    assert value_after("--output", job) == "s3://b/$$(A)"


def test_a_patch_merges_by_name_and_can_mount_the_data(render_job, patch):
    spec = """{
        priorityClassName: low, enableServiceLinks: null,
        volumes: [{name: nfs, nfs: {server: files, path: /}}],
        containers: [{name: worker, volumeMounts: [{name: nfs, mountPath: /nfs}],
                      resources: {limits: {rdma/hca: 1}}}]}"""
    run = "--train /nfs/train.jsonl --output /nfs/run"
    job = render_job(f"--gpus-per-worker 1 {patch(worker_patch(spec))} -- {run}")
    worker = container(job, "Worker")
    assert pod(job, "Worker")["priorityClassName"] == "low"
    assert "enableServiceLinks" not in pod(job, "Worker")
    assert [mount["mountPath"] for mount in worker["volumeMounts"]] == ["/dev/shm", "/nfs"]
    assert worker["resources"]["limits"].keys() == {"cpu", "memory", "nvidia.com/gpu", "rdma/hca"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spec: [\n", "line 2: not valid YAML"),
        ("- op: add", "is not a patch"),
        ("priorityClassName: low", "is not a patch"),
        ("spec: {runPolicy: 3}", "spec.runPolicy must be a map"),
        ("spec: null", "may not change"),
        ("spec: {slotsPerWorker: 8}", "use --gpus-per-worker"),
        ("metadata: {name: other}", "use --name"),
        ("spec: {mpiReplicaSpecs: {Worker: {replicas: 0}}}", "use --workers"),
        ("spec: {mpiReplicaSpecs: {Worker: {restartPolicy: Always}}}", "Never or OnFailure"),
        (worker_patch("{containers: [{name: main, tty: true}]}"), "write `name: worker`"),
        (worker_patch("{containers: [{tty: true}]}"), "needs a name"),
        (
            worker_patch(
                "{containers: [{name: worker, resources: {limits: {nvidia.com/gpu: 2}}}]}"
            ),
            "use --gpus-per-worker",
        ),
    ],
)
def test_a_bad_patch(cluster_command, patch, text, message):
    refusal = cluster_command(f"submit --gpus-per-worker 1 --dry-run {patch(text)}", status=2)
    assert "patch.yaml" in refusal.err
    assert message in refusal.err


@pytest.mark.parametrize(("run", "needed"), [("--output s3://b/run", set()), (S3_RUN, {"boto3"})])
def test_the_script_is_the_same_command_and_loads_nothing_heavy(
    cluster_command, tmp_path, run, needed
):
    """Only the size of data in S3 takes boto3."""
    flags = f"--gpus-per-worker 2 --dry-run -- {run}"
    script = support.ROOT / "jobs" / "submit.py"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", script, *flags.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == cluster_command(f"submit {flags}").out
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "yaml" in imported
    assert imported & {"tensorflow", "horovod", "kubernetes", "boto3"} == needed
