"""`heapq`, `bisect` and `PriorityQueue`, for values of any types."""

import queue
from collections.abc import Callable, Iterable
from typing import Any

from .operators import ANY_ORDER, COMPARISONS, sorted_list

_is_less = COMPARISONS["Lt"]


def _rise(heap: list[Any], place: int, top: int = 0) -> None:
    item = heap[place]
    while place > top and _is_less(item, heap[parent := (place - 1) // 2]):
        heap[place], place = heap[parent], parent
    heap[place] = item


def _sink(heap: list[Any], top: int) -> None:
    """To a leaf and back up, which leaves the list as Python's own heaps do."""
    item, place = heap[top], top
    while (child := 2 * place + 1) < len(heap):
        child += child + 1 < len(heap) and not _is_less(heap[child], heap[child + 1])
        heap[place], place = heap[child], child
    heap[place] = item
    _rise(heap, place, top)


def heapify(heap: list[Any]) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(heap, top)


def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1)


def heapreplace(heap: list[Any], item: Any) -> Any:
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


def heappop(heap: list[Any]) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heappushpop(heap: list[Any], item: Any) -> Any:
    return heapreplace(heap, item) if heap and _is_less(heap[0], item) else item


def nsmallest(n: int, iterable: Iterable[Any], key: Any = None) -> list[Any]:
    return sorted_list(iterable, key=key)[: max(n, 0)]


def nlargest(n: int, iterable: Iterable[Any], key: Any = None) -> list[Any]:
    return sorted_list(iterable, key=key, reverse=True)[: max(n, 0)]


def bisecting(function: Callable[..., Any], values: Any, item: Any, *bounds: int, **named: int) -> Any:
    try:
        return function(values, item, *bounds, **named)
    except TypeError:
        wanted = item if function.__name__.startswith("insort") else ANY_ORDER(item)
        return function(values, wanted, *bounds, **named, key=ANY_ORDER)


class PriorityQueue(queue.PriorityQueue[Any]):
    def _put(self, item: Any) -> None:
        heappush(self.queue, item)

    def _get(self) -> Any:
        return heappop(self.queue)
