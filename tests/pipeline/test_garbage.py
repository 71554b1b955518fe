"""What other threads may do while a collection is under way on one of the feed's threads."""

import contextlib
import gc
import threading
import time
import weakref

import pytest

from sartorius_cassava_datasets.pipeline.garbage import spare_garbage_on_this_thread


@pytest.fixture(autouse=True)
def no_other_collection():
    gc.disable()
    yield
    gc.enable()


@contextlib.contextmanager
def collection_under_way():
    started, may_end = threading.Event(), threading.Event()

    def pause(phase, info):
        started.set()
        may_end.wait()

    def feed():
        spare_garbage_on_this_thread()
        gc.callbacks.append(pause)
        gc.collect(0)
        gc.callbacks.remove(pause)

    (thread := threading.Thread(target=feed, name="feed")).start()
    try:
        assert started.wait(60)
        yield
    finally:
        may_end.set()
        thread.join()


def test_a_tuple_that_is_being_built_can_be_finished():
    """Python and TensorFlow refuse to fill or resize a tuple that something else refers to."""
    with contextlib.ExitStack() as stack:

        def items():
            stack.enter_context(collection_under_way())
            yield from range(100)

        assert tuple(items()) == tuple(range(100))


@pytest.mark.parametrize("in_cycle", [False, True])
def test_what_is_dropped_meanwhile_is_freed_on_another_thread(in_cycle):
    class Iterator:
        pass

    freed_on, iterator = [], Iterator()
    iterator.parts = ((iterator if in_cycle else None,),)
    weakref.finalize(iterator, lambda: freed_on.append(threading.get_ident()))
    with collection_under_way():
        (feed,) = (thread for thread in threading.enumerate() if thread.name == "feed")
        del iterator
    deadline = time.monotonic() + 60
    while not freed_on and time.monotonic() < deadline:
        gc.collect()
    assert freed_on and freed_on != [feed.ident]
