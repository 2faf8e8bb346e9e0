from tests.builders import pool
from webhook.controller.nodes import pool_places, summarise
from webhook.controller.occupancy import Occupancy
from webhook.controller.pods import PodRecord
from webhook.formats.digest import Vacancy
from webhook.kube.nodes import NodeRecord
from webhook.kube.paths import Key

GIB = 1 << 30


def free_room(nodes, *pods, listed=()):
    occupancy = Occupancy({Key("", name): node for name, node in nodes.items()})
    for each in pods:
        occupancy.count(each, 1)
    summary = summarise(nodes, {}, listed)
    return occupancy.free_room(summary, pool_places(nodes, {}, summary))


def test_a_pod_that_is_being_deleted_frees_its_room_for_the_scheduler_but_not_for_the_kubelet():
    pods = PodRecord(memory=2 * GIB, cpu=500, node="a"), PodRecord(memory=4 * GIB, node="a", is_leaving=True)
    room = free_room({"a": NodeRecord(pool(16), "")}, *pods, listed=["a"])
    assert (room.pools, room.named) == ((Vacancy(((14336, 7500),), 14336),), {"a": (10240, 7500)})


def test_a_node_that_is_cordoned_or_has_all_its_pods_has_no_room():
    nodes = {"a": NodeRecord(pool(16), "is cordoned"), "b": NodeRecord(pool(16), "", most_pods=1)}
    assert free_room(nodes, PodRecord(node="b")).pools == (Vacancy(((0, -1),)),)


def test_a_large_pool_lists_a_few_nodes_and_among_them_one_that_has_cpu_left():
    nodes = {str(number): NodeRecord(pool(16), "") for number in range(100)}
    pods = [PodRecord(cpu=8000, node=name) for name in nodes if name != "50"]
    (vacancy,) = free_room(nodes, *pods, PodRecord(memory=GIB, node="50")).pools
    assert (len(vacancy.nodes), (15360, 8000) in vacancy.nodes) == (16, True)
    assert (vacancy.total, vacancy.rest) == (1599 * 1024, 84 * 16384)
