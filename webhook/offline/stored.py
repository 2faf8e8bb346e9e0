"""Tells what only a cluster can have put into an object."""

from webhook.kube.pod import Json


def is_stored(data: Json) -> bool:
    """Says whether an object comes from a cluster, and so has had all of its defaults."""
    match data:
        case {"metadata": {"uid": str(mark)} | {"resourceVersion": str(mark)}} if mark:
            return True
        case {"status": {"phase": str()}} | {"metadata": {"creationTimestamp": str()}}:
            return data.get("kind") == "Pod"
    return False


def chose_its_node(data: Json) -> bool:
    """Says whether a pod came with its nodeName. Only managedFields tells that from the scheduler's."""
    match data:
        case {"metadata": {"managedFields": list(entries)}}:
            return any(_names_node(each) for each in entries)
    return False


def _names_node(entry: object) -> bool:
    match entry:
        case {"fieldsV1": {"f:spec": {"f:nodeName": _}}}:
            return True
    return False
