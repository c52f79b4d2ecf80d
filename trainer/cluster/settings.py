"""The settings of `trainer submit`, and those shared with the other cluster commands."""

from __future__ import annotations

from dataclasses import dataclass, field

from trainer import __version__
from trainer.cluster import values
from trainer.errors import UsageError
from trainer.settings import setting

VOLUME = "/data"
MOST_WORKERS = 10_000
NOT_ELASTIC_IN_A_QUEUE = (
    "a queued job cannot be elastic: Kueue admits it only at its full size, and stops it if it "
    "runs on fewer workers or is resized."
)


@dataclass(frozen=True)
class ClusterSettings:
    TITLE = "Cluster"

    namespace: str | None = setting(
        None, "the jobs' namespace (default: the kube context's)", metavar="NS"
    )
    context: str | None = setting(
        None, "the kube context (default: the current one)", metavar="NAME"
    )

    def __post_init__(self) -> None:
        if self.namespace:
            values.check_namespace(self.namespace)


@dataclass(frozen=True)
class Resources:
    TITLE = "Resources (one of --gpus-per-worker and --cpu-only is required)"

    gpus_per_worker: int | None = setting(
        None, "GPUs in each worker, with one rank on each", at_least=1
    )
    cpu_only: bool = setting(False, "use no GPU, and hide any that the node has")
    workers: int = setting(1, "the number of worker pods", at_least=1, below=MOST_WORKERS)
    min_workers: int | None = setting(
        None, "make the job elastic: it runs whenever at least N workers are ready", at_least=1
    )
    ranks_per_worker: int | None = setting(
        None, "ranks in each worker, with --cpu-only (default: 1)", at_least=1
    )
    cores_per_worker: str | None = setting(
        None,
        "CPU cores of each worker (default: 3 for each GPU, or 2 for each CPU rank)",
        metavar="N",
    )
    memory: str | None = setting(
        None, "memory of each worker, such as 24Gi (default: 10Gi for each rank)", metavar="SIZE"
    )
    ephemeral_storage: str | None = setting(
        None,
        "local disk of each worker, for downloads and the token cache (default: from the data)",
        metavar="SIZE",
    )
    resource: tuple[str, ...] = setting(
        (), "another resource of each worker, such as rdma/hca=1; repeatable", metavar="NAME=AMOUNT"
    )

    def __post_init__(self) -> None:
        if (self.min_workers or 0) > self.workers:
            raise UsageError(
                f"--min-workers {self.min_workers} is more than --workers {self.workers}, which is "
                "how many the job asks for. Raise --workers."
            )
        if self.ephemeral_storage:
            values.check_disk(self.ephemeral_storage)
        if self.gpus_per_worker and self.ranks_per_worker not in (None, self.gpus_per_worker):
            raise UsageError("a GPU job has one rank on each GPU. Remove --ranks-per-worker.")
        values.check_cores(self.cores)
        values.check_memory(self.worker_memory)

    @property
    def device(self) -> str:
        return "gpu" if self.gpus_per_worker else "cpu"

    @property
    def slots(self) -> int:
        return self.gpus_per_worker or self.ranks_per_worker or 1

    @property
    def ranks(self) -> int:
        return self.workers * self.slots

    # The defaults fit the smallest one-GPU machines of the clouds: 4 cores and 15 GB, less the
    # system's share.
    @property
    def cores(self) -> str:
        return self.cores_per_worker or str(self.slots * (3 if self.gpus_per_worker else 2))

    @property
    def worker_memory(self) -> str:
        return self.memory or f"{self.slots * 10}Gi"


@dataclass(frozen=True)
class Placement:
    TITLE = "Placement"

    gpu_type: str | None = setting(
        None, "the card, as the nodes' labels name it: nvidia-l4, a10g, Tesla-T4", metavar="TYPE"
    )
    node_selector: tuple[str, ...] = setting(
        (), "a label that the workers' nodes must have; repeatable", metavar="KEY=VALUE"
    )
    toleration: tuple[str, ...] = setting(
        (), "a taint to tolerate; repeatable", metavar="KEY[=VALUE][:EFFECT]"
    )
    spot: bool = setting(False, "run the workers on spot nodes of EKS, GKE or AKS")
    gke_autopilot: bool = setting(False, "express --gpu-type and --spot as GKE Autopilot demands")
    one_zone: bool = setting(False, "keep all workers in one availability zone")
    queue: str | None = setting(None, "the Kueue LocalQueue to wait in", metavar="NAME")
    priority_class: str | None = setting(None, "the pods' PriorityClass", metavar="NAME")

    def __post_init__(self) -> None:
        if self.priority_class:
            values.check_object_name("--priority-class", self.priority_class)


@dataclass(frozen=True)
class Access:
    TITLE = "Storage and credentials"

    env: tuple[str, ...] = setting(
        (), "a variable for every rank; repeatable", metavar="NAME=VALUE"
    )
    env_from_secret: tuple[str, ...] = setting(
        (), "give every rank the keys of this Secret as variables; repeatable", metavar="SECRET"
    )
    service_account: str | None = setting(
        None, "the pods' service account, such as one bound to a cloud role", metavar="NAME"
    )
    image_pull_secret: tuple[str, ...] = setting(
        (), "a Secret with credentials for the image's registry; repeatable", metavar="SECRET"
    )
    volume_claim: str | None = setting(
        None, f"a PersistentVolumeClaim to mount at {VOLUME} in each worker", metavar="NAME"
    )
    upload_to: str | None = setting(
        None,
        "where to upload local inputs (default: inputs/ at the S3 output)",
        metavar="S3_FOLDER",
    )
    network_policy: bool = setting(
        True, "create a NetworkPolicy that admits only the job's own pods to it"
    )
    discard_results: bool = setting(False, "run even though the results will vanish with the pods")

    def __post_init__(self) -> None:
        for flag, names in (
            ("--env-from-secret", self.env_from_secret),
            ("--image-pull-secret", self.image_pull_secret),
            ("--service-account", [self.service_account]),
            ("--volume-claim", [self.volume_claim]),
        ):
            for name in filter(None, names):
                values.check_object_name(flag, name)


@dataclass(frozen=True)
class JobSettings:
    TITLE = "Job"

    name: str | None = setting(
        None, "the job's name (default: from the path of --output)", metavar="NAME"
    )
    image: str | None = setting(
        None, f"the pods' image (default: trainer:{__version__}-gpu, or -cpu)", metavar="IMAGE"
    )
    retries: int | None = setting(
        None,
        "retries after a failure; replacing a worker does not use one (default: 3, and 0 for "
        "doctor)",
        at_least=0,
        below=1000,
    )
    deadline: str | None = setting(
        None, "fail the job after running this long, such as 90m or 12h", metavar="TIME"
    )
    ttl: str | None = setting(
        None, "remove the launcher and its log this long after the end, such as 7d", metavar="TIME"
    )
    label: tuple[str, ...] = setting(
        (), "a label for the job and its pods; repeatable", metavar="KEY=VALUE"
    )
    annotation: tuple[str, ...] = setting(
        (), "an annotation for the job and its pods; repeatable", metavar="KEY=VALUE"
    )
    patch: str | None = setting(None, "YAML to merge into the MPIJob", metavar="FILE")
    dry_run: bool = setting(
        False, "print the MPIJob and its NetworkPolicy; needs no cluster and uploads nothing"
    )
    wait: bool = setting(False, "stream the log, resubmit after an eviction, exit as the job does")


@dataclass(frozen=True)
class SubmitSettings:
    resources: Resources = field(default_factory=Resources)
    job: JobSettings = field(default_factory=JobSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    placement: Placement = field(default_factory=Placement)
    access: Access = field(default_factory=Access)

    def __post_init__(self) -> None:
        if self.placement.gpu_type and self.resources.cpu_only:
            raise UsageError(
                "--gpu-type has no meaning with --cpu-only. Remove it, or ask for GPUs with "
                "--gpus-per-worker N."
            )
        if self.placement.queue and self.resources.min_workers:
            raise UsageError(f"{NOT_ELASTIC_IN_A_QUEUE} Remove --min-workers or --queue.")
        if self.job.wait and self.job.dry_run:
            raise UsageError("--dry-run starts nothing to wait for. Remove it, or remove --wait.")
