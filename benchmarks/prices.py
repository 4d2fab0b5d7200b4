"""The catalog's targets. SKYIAC_TEST_CATALOG names a copy of SkyPilot's catalog."""

import csv
import os
import sys
from pathlib import Path

from benchmarks.measure import bound, compare, program, typer_help
from skyiac.clouds.markets import MARKETS

CSV_READ = """
import csv, sys
for path in sys.argv[1:]:
    with open(path, newline="") as file:
        for row in csv.reader(file):
            pass
"""
PEAK_KB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
MOST_MB = 150
TASKS = {
    "no demands": {},
    "2+ vCPUs, spot, one dear region": {"cpus": "2+", "use_spot": True, "infra": "aws/af-south-1"},
    "7 GPUs, `disk_tier: best`": {
        "accelerators": dict.fromkeys(["L4", "A10g", "A10", "L40", "A40", "A100", "A100-80GB"]),
        "disk_tier": "best",
    },
    "`disk_tier: ultra` on AWS": {"memory": "1+", "disk_tier": "ultra", "infra": "aws"},
    "nothing is cheap enough": {"cpus": "2+", "disk_tier": "high", "max_hourly_cost": 0.03},
    "nothing is large enough": {"cpus": "9999+"},
}


def bench_prices(new_user):
    catalog = os.environ.get("SKYIAC_TEST_CATALOG")
    if not catalog:
        print("| prices: not measured, since SKYIAC_TEST_CATALOG is not set |")
        return
    user = new_user("prices")
    files = [path for cloud in MARKETS for path in Path(catalog, cloud).glob("[vi]*.csv")]
    read = program(user, sys.executable, "-c", CSV_READ, *files)
    compare("`catalog import`", 5, lambda: user("catalog", "import", catalog), read, rounds=9)
    larger = {column: new_user(f"more-{column}") for column in ("InstanceType", "Region")}
    for column, other in larger.items():
        other("catalog", "import", _tenfold(Path(catalog), other.cwd / "catalog", column))
    for what in TASKS:
        offers = _offers(user, what)
        compare(f"`offers`, {what}", 2.5, offers, typer_help(user), rounds=9)
        for other, kind in zip(larger.values(), ("types", "regions"), strict=True):
            compare(f"the same with 10 times the {kind}", 2, _offers(other, what), offers, rounds=5)
    megabytes = max(_peak_mb(user, "offers", user.task(resources=resources)) for resources in TASKS.values())
    bound("`offers`, the most memory", megabytes, MOST_MB, "MB")


def _offers(user, what):
    task = user.task(resources=TASKS[what])
    code = 2 if what.startswith("nothing") else 0
    return lambda: user("offers", task, code=code)


def _peak_mb(user, *arguments):
    """Through a small parent, since a child's peak starts at its parent's."""
    return int(program(user, sys.executable, "-c", PEAK_KB, user.program, *arguments)().stdout) / 1024


def _tenfold(catalog, folder, column):
    """Nine more copies of each row, under new names and each a little dearer than the last."""
    for cloud in MARKETS:
        (folder / cloud).mkdir(parents=True)
        with (catalog / cloud / "vms.csv").open(newline="") as file:
            header, *rows = csv.reader(file)
        renamed = [column, "AvailabilityZone"] if column == "Region" else [column]
        with (folder / cloud / "vms.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerows([header, *rows])
            for copy in range(1, 10):
                changes = {name: lambda cell, n=copy: f"{cell}{n}x" for name in renamed}
                changes |= dict.fromkeys(
                    ("Price", "SpotPrice"), lambda cell, n=copy: float(cell) * (1 + n / 100)
                )
                edits = [(header.index(name), change) for name, change in changes.items() if name in header]
                for row in map(list, rows):
                    for index, change in edits:
                        row[index] = row[index] and change(row[index])
                    writer.writerow(row)
    return folder
