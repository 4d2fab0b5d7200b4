"""The dashboard with 1,000 made-up clusters, in Chromium. `python -m benchmarks.dashboard` runs it alone."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measure import HEADING, bound, compare, conclude
from tests.dashboard.remembered import fleet, remember
from tests.rig.browser import Browser, Dashboard, go
from tests.rig.user import User

# From a key in the filter until the table is laid out again, in milliseconds.
_FILTER = """async (text) => {
  const [input, start] = [document.querySelector("main input"), performance.now()];
  input.value = text;
  input.dispatchEvent(new Event("input"));
  await null;
  document.body.getBoundingClientRect();
  return performance.now() - start;
}"""
_WATCHED_SECONDS = 20


def bench_dashboard(new_user):
    def serving(count):
        remember(user := new_user(f"dashboard-{count}"), fleet(count))
        return Dashboard(user)

    many, few = serving(1000), serving(10)
    with contextlib.closing(Browser()) as browser:

        def show(dashboard):
            page = browser.open(dashboard.url)
            go(page, "clusters")
            page.get_by_role("link", name="node-0001").wait_for()
            return page

        what = "dashboard's list of 1,000 clusters, against 10"
        compare(what, 2, lambda: show(many), lambda: show(few), rounds=7, after=browser.close_pages)
        page = show(many)
        keys = [page.evaluate(_FILTER, text) for text in ("n", "gcp", "node-07", "aws 9", "") * 5]
        bound("a key in its filter", statistics.median(keys), 100, "ms")
        server = psutil.Process(many.process.pid)
        before = sum(server.cpu_times()[:4])
        time.sleep(_WATCHED_SECONDS)
        share = (sum(server.cpu_times()[:4]) - before) / _WATCHED_SECONDS
        bound("its server, while watched", share * 100, 20, "% of a core")
        bound("its server's memory", server.memory_info().rss / 2**20, 150, "MB")


if __name__ == "__main__":
    print(HEADING)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as made:
        bench_dashboard(lambda name: made.enter_context(contextlib.closing(User(Path(folder, name)))))
    conclude()
