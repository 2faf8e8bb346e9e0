"""One real node serves all of these tests, as it takes minutes to boot and to install on."""

import pytest

from testbed.node import images
from testbed.node.cluster import NodeCluster
from tests.node.jobs import SERVICES, Chart, Team


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    released = images.podshaper_image(images.released_source(), "released")
    wanted = [images.jvm_image(), images.podshaper_image(), released]
    wanted += [images.Image(name, wanted[0].folder, start) for name, start in SERVICES.items()]
    with NodeCluster(tmp_path_factory.mktemp("node"), wanted) as running:
        yield running


@pytest.fixture(scope="session")
def chart(cluster):
    return Chart(cluster)


@pytest.fixture
def team(cluster, chart):
    """This is an opted-in namespace, whose pods are gone from the node before the next test begins."""
    team = Team(cluster)
    yield team
    # pytest shows these if the test failed.
    print(chart.kubectl("get", "pods", "--all-namespaces"), chart.kubectl("get", "events", "-n", team.name))
    print(chart.kubectl("logs", "-n", chart.namespace, "-l", "app.kubernetes.io/name=podshaper", "--tail=5"))
    print(*team.failures(), sep="\n")
    team.remove()
