"""Catalogs for tests: one with made-up prices in SkyPilot's format, and a server for it."""

import contextlib
import http.server
import os
import random
import threading
from pathlib import Path

import pytest

REAL = os.environ.get("SKYIAC_TEST_CATALOG")
needs_real_catalog = pytest.mark.skipif(not REAL, reason="SKYIAC_TEST_CATALOG is not set")

HEADER = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,"
HEADER += "Price,SpotPrice,Region,AvailabilityZone"
PLACES = {
    "aws": ["us-east-1,use1-az1", "us-east-1,use1-az2", "eu-west-1,euw1-az1", "af-south-1,afs1-az1"],
    "gcp": ["us-central1,us-central1-a", "us-east1,us-east1-c", "europe-west4,europe-west4-a"],
    "azure": ["eastus,V1,V2", "westeurope,V1,V2", "jioindiawest,V1,V2"],
    "oci": ["us-phoenix-1,PHX-AD-1", "eu-amsterdam-1,eu-amsterdam-1-AD-1"],
    "lambda": ["us-east-1,", "us-south-1,"],
}
# The type, the accelerator and its count, the vCPUs and the GB.
MACHINES = {
    "aws": """m5.large,,,2,8 m5.2xlarge,,,8,32 c5.2xlarge,,,8,16 r5.16xlarge,,,64,512 m6g.2xlarge,,,8,32
        t3.2xlarge,,,8,32 g4dn.xlarge,T4,1.0,4,16 g4dn.12xlarge,T4,4.0,48,192 g5g.xlarge,T4g,1.0,4,8
        g6.2xlarge,L4,1.0,8,32 p3.2xlarge,V100,1.0,8,61 p4d.24xlarge,A100,8.0,96,1152
        p5.48xlarge,H100,8.0,192,2048 trn2.48xlarge,,,192,2048""",
    "gcp": """n1-standard-4,,,4,15 n1-highmem-4,,,4,26 n1-highmem-8,,,8,52 n1-standard-16,,,16,60
        n1-highmem-64,,,64,416 n1-highmem-96,,,96,624 n2-standard-8,,,8,32 n2-standard-64,,,64,256
        n4-standard-8,,,8,32 c3-standard-8,,,8,32 t2a-standard-8,,,8,32 e2-medium,,,2,4 g2-standard-4,,,4,16
        g2-standard-48,,,48,192 a2-highgpu-1g,,,12,85 a2-highgpu-8g,,,96,680 a3-highgpu-8g,,,208,1872
        n2d-384-224-tpu,,,224,384 ,T4,1,, ,T4,4,, ,V100,1,, ,P100,4,, ,L4,1,, ,L4,4,, ,A100,1,, ,A100,8,,
        ,H100,8,, ,tpu-v6e-8,1,, ,tpu-v6e-16,1,, ,tpu-v2-32,1,,""",
    "azure": """Standard_D8s_v5,,,8,32 Standard_D8_v5,,,8,32 Standard_D8ps_v5,,,8,32 Standard_B8ms,,,8,32
        Standard_E16-4s_v3,,,16,128 Standard_DS4_v2,,,8,28 Standard_NC4as_T4_v3,T4,1,4,28
        Standard_NV18ads_A10_v5,A10,0.5,18,220 Standard_NV36ads_A10_v5,A10,1,36,440
        Standard_NV8as_v4,MI25,1,8,28 Standard_ND96asr_v4,A100,8,96,900 Standard_NP10s,,1,10,168""",
    "oci": """VM.Standard.E4.Flex$_2_8,,,2,8 VM.Standard.E4.Flex$_4_16,,,4,16 VM.Standard.E4.Flex$_8_32,,,8,32
        VM.GPU.A10.1,A10,1,30,240 BM.GPU4.8,A100,8,128,2048""",
    "lambda": """cpu_4x_general,,,4.0,16.0 gpu_1x_a10,A10,1.0,30.0,200.0 gpu_1x_gh200,GH200,1.0,64.0,432.0
        gpu_8x_h100_sxm5,H100,8.0,208.0,1800.0""",
}
IMAGES = """Tag,Region,OS,OSVersion,ImageId,CreationDate
skypilot:gpu,us-east-1,ubuntu,22.04,ami-01,20250101
skypilot:gpu,eu-west-1,ubuntu,22.04,,20250101
"""


def write_catalog(folder, seed=None):
    """Every machine costs 1 on demand and 0.5 on spot. With a seed, prices vary and some are missing."""
    dice = random.Random(seed)

    def price(usual):
        return (
            usual
            if seed is None
            else dice.choice(["", 0, *(round(dice.uniform(0.05, 3), 2) for _ in range(9))])
        )

    def spot_price(cloud, machine):
        """As in the real catalog, Lambda and OCI's bare metal have none."""
        return "" if cloud == "lambda" or machine.startswith("BM.") else price(0.5)

    for cloud, machines in MACHINES.items():
        rows = [
            f"{machine},,{price(1)},{spot_price(cloud, machine)},{place}"
            for machine in machines.split()
            for place in PLACES[cloud]
            if seed is None or dice.random() < 0.85
        ]
        header = HEADER.replace("AvailabilityZone", "Generation") if cloud == "azure" else HEADER
        (folder / cloud).mkdir(parents=True, exist_ok=True)
        (folder / cloud / "vms.csv").write_text("\n".join([header, *rows, ""]))
    (folder / "aws" / "images.csv").write_text(IMAGES)
    return folder


@contextlib.contextmanager
def serving(folder):
    """`faults` maps a path to a function that answers in the file's place."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            path = Path(folder, self.path.lstrip("/"))
            if self.path in server.faults:
                server.faults[self.path](self, path.read_bytes())
            elif path.exists():
                self.answer(path.read_bytes(), path.stat().st_size)
            else:
                self.send_error(404)

        def answer(self, body, length=None):
            self.send_response(200)
            if length is not None:
                self.send_header("Content-Length", length)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.faults, server.url = [], {}, f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
