"""Tells the objects that lead to no pod from those whose pods podshaper cannot work out.

A kind that these tables do not know may lead to pods, and is said to.
"""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from webhook.documents.errors import FieldPath
from webhook.documents.files import STDIN
from webhook.documents.objects import POD_HOLDERS, ManifestObject, holds_pods, texts_in
from webhook.kube import paths
from webhook.offline.signs import shows_pod_spec
from webhook.offline.templates import shell_word

# A line has an API group, with those below it, and the kinds there that lead to no pod. `*` is all of them.
_NO_PODS = """
    admissionregistration.k8s.io *
    apiextensions.k8s.io *
    apiregistration.k8s.io *
    authorization.k8s.io *
    autoscaling.k8s.io *
    certificates.k8s.io *
    config.k8s.io *
    coordination.k8s.io *
    discovery.k8s.io *
    events.k8s.io *
    flowcontrol.apiserver.k8s.io *
    networking.k8s.io *
    node.k8s.io *
    resource.k8s.io *
    scheduling.k8s.io *
    storage.k8s.io *
    argoproj.io AppProject AnalysisTemplate ClusterAnalysisTemplate
    authorization.openshift.io *
    backstage.io *
    bitnami.com SealedSecret
    cert-manager.io *
    cilium.io *
    config.openshift.io *
    configuration.konghq.com *
    console.openshift.io *
    external-secrets.io *
    externaldns.k8s.io *
    gatekeeper.sh *
    gateway.envoyproxy.io BackendTrafficPolicy ClientTrafficPolicy SecurityPolicy
    image.openshift.io *
    image.toolkit.fluxcd.io *
    integreatly.org GrafanaDashboard GrafanaDataSource GrafanaDatasource GrafanaFolder
    kafka.strimzi.io KafkaConnector KafkaRebalance KafkaTopic KafkaUser
    k8s.cni.cncf.io *
    karpenter.k8s.aws *
    karpenter.sh *
    keda.sh ClusterTriggerAuthentication ScaledObject TriggerAuthentication
    kueue.x-k8s.io ClusterQueue LocalQueue ResourceFlavor
    kyverno.io *
    machine.openshift.io *
    machineconfiguration.openshift.io *
    metallb.io *
    monitoring.coreos.com AlertmanagerConfig PodMonitor Probe PrometheusRule ScrapeConfig ServiceMonitor
    networking.gke.io *
    networking.istio.io *
    nfd.k8s-sigs.io NodeFeatureRule
    nmstate.io NodeNetworkConfigurationPolicy
    notification.toolkit.fluxcd.io *
    operators.coreos.com OperatorGroup
    podshaper.io *
    project.openshift.io *
    projectcalico.org *
    quota.openshift.io *
    route.openshift.io *
    secrets-store.csi.x-k8s.io *
    security.istio.io *
    security.openshift.io *
    source.toolkit.fluxcd.io *
    traefik.containo.us *
    traefik.io *
    user.openshift.io *
"""
_KINDS_WITHOUT_PODS = {group: kinds for group, *kinds in map(str.split, _NO_PODS.strip().splitlines())}

_JVM_OPERATORS = {
    "kafka.strimzi.io": "Strimzi",
    "elasticsearch.k8s.elastic.co": "ECK",
    "logstash.k8s.elastic.co": "ECK",
    "enterprisesearch.k8s.elastic.co": "ECK",
    "opensearch.opster.io": "the OpenSearch operator",
    "k8s.keycloak.org": "the Keycloak operator",
    "platform.confluent.io": "Confluent's operator",
    "cassandra.datastax.com": "the Cassandra operator",
    "k8ssandra.io": "K8ssandra",
    "solr.apache.org": "the Solr operator",
}
_PATCH_NAME = re.compile(r"(?:^|/)patches/[^/]*$|(?:^|[-_./])patch(?:es)?[-_.][^/]*$")
_IMAGE_TRIGGERS = "image.openshift.io/triggers"


class UnseenPods(NamedTuple):
    """Why an object's pods are not known."""

    cause: str
    is_unrendered: bool = False  # Manifests would show them, once something has rendered those.
    command: str = ""  # what does that


PATCH = UnseenPods("it has no selector, and so seems to be a patch; render what it patches", True)
_PARTIAL = UnseenPods("it lacks containers or their images, as a patch does; render what it patches", True)
EMBEDDED = UnseenPods("it holds a pod spec, of which some other program may make pods")


def lacks_selector(found: ManifestObject) -> bool:
    """Says whether a workload lacks the selector that it needs, as patches and hasty examples do."""
    return found.group == "apps" and "selector" not in found.data.get("spec", {})


def is_named_as_patch(file: str) -> bool:
    return bool(_PATCH_NAME.search(file))


def embeds_pods(found: ManifestObject) -> bool:
    """Says whether an object has a pod spec anywhere in its body, as data or as text."""
    body = {key: value for key, value in found.data.items() if key not in ("metadata", "status")}
    return holds_pods(body) or any(shows_pod_spec(text) for _, text in texts_in(body))


def unrendered_pods(found: ManifestObject, file: Path) -> UnseenPods | None:
    """Says what has yet to render the pods of an object in this file, or returns None if nothing has to."""
    if _is_patch(found):
        return _PARTIAL
    texts = dict(texts_in(found.data))
    name = _name(texts.get(("metadata", "name"), "NAME"))
    match found.group, found.kind:
        case "helm.toolkit.fluxcd.io", "HelmRelease":
            return UnseenPods("Flux renders its Helm chart", True, f"helm get manifest {_release(texts)}")
        case "kustomize.toolkit.fluxcd.io", "Kustomization":
            folder = shell_word(Path(texts.get(("spec", "path"), ".").lstrip("/")))
            own = "" if file == STDIN else f" --kustomization-file {shell_word(file)} --dry-run"
            build = f"flux build kustomization {name} --path {folder}{own}"
            return UnseenPods("Flux renders, and may change, what is at its path", True, build)
        case "argoproj.io", "Application":
            return UnseenPods("Argo CD renders its source", True, f"argocd app manifests {name}")
        case "argoproj.io", "ApplicationSet":
            return UnseenPods("Argo CD makes Applications from it, and renders their sources", True)
        case "helm.cattle.io", "HelmChart":
            return UnseenPods("the cluster renders its Helm chart", True, f"helm get manifest {name}")
    return None


def unknown_pods(found: ManifestObject) -> UnseenPods:
    """Says why only a cluster can show the pods of an object that `may_lead_to_pods`."""
    if operator := _JVM_OPERATORS.get(found.group):
        return UnseenPods(f"{operator} makes its pods, which run JVMs; audit them in the cluster")
    unknown = f"podshaper does not know this kind of {found.group}, which may lead to pods"
    return UnseenPods(found.why_not_looked_at() or unknown)


def _release(texts: dict[FieldPath, str]) -> str:
    """Returns the arguments by which Helm finds the release that Flux makes for a HelmRelease."""
    parts = texts.get(("spec", "targetNamespace")), texts.get(("metadata", "name"), "NAME")
    name = _name(texts.get(("spec", "releaseName")) or "-".join(filter(None, parts)))
    namespace = texts.get(("spec", "storageNamespace")) or texts.get(("metadata", "namespace"))
    return f"{name} -n {_name(namespace)}" if namespace else name


def _name(text: str) -> str:
    """Returns an object's name as one word of a command, which is no flag."""
    return shlex.quote(text[:253].lstrip("-"))


def may_lead_to_pods(found: ManifestObject) -> bool:
    """Says whether an object holds a pod, or is of a kind that is not known to make none."""
    if found.kind in POD_HOLDERS:
        return True
    labels = found.group.split(".")
    groups = (".".join(labels[start:]) for start in range(len(labels))[-5:])
    kinds = [kind for group in groups for kind in _KINDS_WITHOUT_PODS.get(group, ())]
    if len(labels) == 1:  # Only Kubernetes' own groups have no dot, but the kind may be mistyped.
        return found.why_not_looked_at() is not None
    return "*" not in kinds and found.kind not in kinds


def _is_patch(found: ManifestObject) -> bool:
    """Says whether a workload is only a part of one, which no API server would take by itself."""
    if not (path := found.pod_path()):
        return False
    template = found.data
    for step in (*path, "spec"):
        if not isinstance(template := template.get(str(step), {}), dict):
            return False
    containers = template.get("containers")
    if not isinstance(containers, list):
        return containers is None and "selector" not in found.data.get("spec", {})
    # OpenShift fills in an image from a trigger.
    has_trigger = found.kind == paths.DEPLOYMENT_CONFIGS.kind and "triggers" in found.data["spec"]
    has_trigger |= _IMAGE_TRIGGERS in str(found.data["metadata"].get("annotations"))
    return not has_trigger and any(isinstance(each, dict) and "image" not in each for each in containers)
