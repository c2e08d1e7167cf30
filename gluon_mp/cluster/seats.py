"""Which workers divide the same devices."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gluon_mp.base.slices import even_slices
from gluon_mp.cluster.topology import Topology


class Seats(NamedTuple):
    """A node's workers are numbers `first` and up of the `count` that divide its devices."""

    first: int
    count: int  # type: ignore[assignment]


def arrange(places: Sequence[Topology]) -> list[Seats]:
    """Nodes that name the same cards divide them, and a node with cards of its own keeps all."""
    seats = []
    for place in places:
        if not place.cards:
            first, count = place.neighbour * place.processes, place.neighbours * place.processes
        else:
            rivals = [other for other in places if other.cards == place.cards]
            first = sum(other.processes for other in rivals if other.node < place.node)
            count = sum(other.processes for other in rivals)
            if count > len(place.cards):
                first, count = 0, place.processes
        seats.append(Seats(first, count))
    return seats


def crowding(places: Sequence[Topology], seats: Sequence[Seats]) -> str | None:
    """A warning if several nodes end up on one card."""
    users = defaultdict(list)
    for place, (first, count) in zip(places, seats):
        for share in even_slices(len(place.cards), count)[first : first + place.processes]:
            for card in place.cards[share]:
                users[card].append(str(place.node))
    crowded = next((nodes for nodes in users.values() if len(nodes) > 1), None)
    if crowded is None:
        return None
    return (
        f"Nodes {' and '.join(crowded)} share one GPU, so they are no faster than one. List all of "
        "the machine's cards in --gpus, which they divide, or give srun --gpus-per-task."
    )
