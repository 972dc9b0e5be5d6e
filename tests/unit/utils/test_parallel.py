"""The ordered thread pool."""

from threadpoolctl import threadpool_limits

from deepcurl.utils.parallel import count_blas_threads, map_ordered


def test_blas_is_limited_to_one_thread_only_while_several_workers_run():
    with threadpool_limits(2, "blas"):
        results = list(map_ordered(lambda item: (item, count_blas_threads()), range(9), 2))
        assert results == [(item, 1) for item in range(9)]
        assert list(map_ordered(lambda item: count_blas_threads(), [0], 1)) == [count_blas_threads()] == [2]
