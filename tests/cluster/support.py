"""The parts of a rendered MPIJob."""


def pod(job, role):
    return job["spec"]["mpiReplicaSpecs"][role]["template"]["spec"]


def container(job, role):
    return pod(job, role)["containers"][0]


def variables(job, role):
    return {item["name"]: item["value"] for item in container(job, role).get("env", [])}


def value_after(flag, job):
    words = container(job, "Launcher")["args"]
    assert words.count(flag) == 1, words
    return words[words.index(flag) + 1]


def rank_arguments(job):
    words = container(job, "Launcher")["args"]
    return words[words.index("trainer") + 1 :]
