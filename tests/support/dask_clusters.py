"""A Dask cluster on loopback, with Dask's own defaults, as a user would start one."""

from distributed import LocalCluster


def users_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
