"""It takes the API server from every other test, so it runs alone."""

from tests.cluster.faults import TRAIN, Run


def test_jobs_outlast_an_api_server_that_is_away_for_30_seconds(site):
    job = {"nodes": 2, "run": TRAIN, "stall_timeout": "20s"}
    run = Run(site, {"during": job, "after": job})
    run.await_training("during")
    run.await_training("after")
    with site.rig.api_outage(30):
        run.finish("during")
    run.until(lambda: "in touch again" in run.told("after"), "the launcher to come back")
    run.finish("after")
    assert run.await_end() == "Succeeded"
    for name in ("during", "after"):
        assert (len(run.launchers(name)), run.starts(name)) == (1, [["1"], ["1"]])
        assert run.log(name, 1).endswith("finished\n")
    assert not run.objects("jobs,services")
    run.await_nothing_left()  # a finalizer holds their ended pods until the Job controller has reconnected
