# SPDX-License-Identifier: MIT
"""examples/kubernetes, as kustomize renders it."""

import functools
import os
import pathlib
import subprocess

import yaml

TOP = pathlib.Path(__file__).resolve().parents[2]
EXAMPLE = TOP / "examples" / "kubernetes"
LIMIT = 400  # bounds a wait that would otherwise hang


@functools.cache
def objects():
    command = [os.environ["KUBECTL"], "kustomize", EXAMPLE]
    done = subprocess.run(command, capture_output=True, text=True, timeout=LIMIT)
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.safe_load_all(done.stdout))


def of_kind(*kinds):
    return {each["metadata"]["name"]: each for each in objects() if each["kind"] in kinds}


class Workload:
    """One whose pods have one container."""

    def __init__(self, manifest):
        self.name = manifest["metadata"]["name"]
        self.spec = manifest["spec"]
        self.metadata = self.spec["template"]["metadata"]
        self.pod = self.spec["template"]["spec"]
        [self.container] = self.pod["containers"]
        self.words = self.container["command"] + self.container.get("args", [])
        self.security = self.pod["securityContext"] | self.container["securityContext"]
        self.ports = {
            port["name"]: port["containerPort"] for port in self.container.get("ports", [])
        }

    def option(self, name):
        [at] = [at for at, word in enumerate(self.words) if word.partition("=")[0] == name]
        _, equals, value = self.words[at].partition("=")
        return value if equals else self.words[at + 1]

    def is_behind(self, service):
        return service["spec"]["selector"].items() <= self.metadata["labels"].items()

    def mounts(self):
        """Each mount, with its volume."""
        claims = [
            {"name": claim["metadata"]["name"], "persistentVolumeClaim": claim}
            for claim in self.spec.get("volumeClaimTemplates", [])
        ]
        volumes = {volume["name"]: volume for volume in self.pod.get("volumes", []) + claims}
        return [(each, volumes[each["name"]]) for each in self.container.get("volumeMounts", [])]


def workloads():
    found = of_kind("DaemonSet", "StatefulSet", "Deployment")
    return {name: Workload(manifest) for name, manifest in found.items()}
