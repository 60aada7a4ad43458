"""Each suite is a function from a `Bench` to a `Result`."""

from benchmarks.suites import local, remote

SUITES = {
    "local": local.warm,
    "cold": local.cold,
    "s3": remote.s3,
    "latency": remote.latency,
}
