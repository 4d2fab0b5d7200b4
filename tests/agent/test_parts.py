import ast
import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skyiac.agent
from skyiac.agent import authorized_keys, hardware, logs, processes
from tests.rig.waiting import wait_until


def test_the_agent_is_python_3_8_with_only_the_standard_library():
    modules = list(Path(skyiac.agent.__file__).parent.rglob("*.py"))
    imported = set()
    for node in (
        n for module in modules for n in ast.walk(ast.parse(module.read_text(), feature_version=(3, 8)))
    ):
        if isinstance(node, ast.Import):
            imported |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            imported.add(node.module.split(".")[0])
    assert "sqlite3" in imported and imported <= sys.stdlib_module_names


@pytest.mark.parametrize(
    ("product", "name", "matches"),
    [
        ("NVIDIA A100-SXM4-80GB", "a100", True),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB", True),
        ("NVIDIA A100-SXM4-40GB", "A100-80GB", False),
        ("NVIDIA A100-SXM4-80GB", "A10", False),
        ("NVIDIA A10G", "A10", False),
        ("NVIDIA L40S", "L4", False),
        ("NVIDIA GeForce RTX 4090", "RTX4090", True),
        ("Tesla T4", "T4", True),
    ],
)
def test_gpu_names_match_by_whole_words(product, name, matches):
    assert hardware.has_gpus([{"name": product}], name, 1) is matches


@pytest.mark.parametrize(
    ("reported_mib", "name", "matches"),
    [
        (143771, "141GB", True),  # an H200
        (81559, "80GB", True),
        (81559, "nvidia:80gb+", True),
        (81559, "81GB+", False),
        (81559, "amd:80GB+", False),
        (15360, "16GB", True),
        (23034, "16GB", False),
    ],
)
def test_a_gpu_has_the_memory_that_it_is_sold_with(reported_mib, name, matches):
    assert hardware.has_gpus([{"memory_gb": hardware.nominal_memory_gb(reported_mib)}], name, 1) is matches


@given(st.text("a\n", max_size=30), st.integers(1, 12))
def test_tail_starts_at_the_last_lines(tmp_path, monkeypatch, text, count):
    monkeypatch.setattr(logs, "_CHUNK_BYTES", 4)
    (tmp_path / "log").write_text(text)
    offset = logs.offset_of_last_lines(str(tmp_path / "log"), count)
    assert text[offset:] == "".join(text.splitlines(keepends=True)[-count:])


@given(st.none() | st.text("key \r\n", max_size=12))
def test_authorized_keys_is_left_as_it_was(tmp_path_factory, content):
    home = tmp_path_factory.mktemp("home")
    path = home / ".ssh" / "authorized_keys"
    if content is not None:
        path.parent.mkdir()
        path.write_bytes(content.encode())
    before = authorized_keys.survey(str(home))
    for _ in range(2):
        authorized_keys.add(str(home), "ssh-ed25519 AAAA", "id-0")
    assert path.read_bytes().split(b"\n").count(b"ssh-ed25519 AAAA skyiac-id-0") == 1
    authorized_keys.remove(str(home), "id-0", before)
    assert (path.read_bytes().decode() if path.parent.exists() else None) == content


@pytest.mark.parametrize(
    ("grace", "numbers"), [(60, [signal.SIGTERM, signal.SIGCONT]), (0, [signal.SIGKILL])]
)
def test_a_parent_gets_each_signal_before_its_child(monkeypatch, grace, numbers):
    sent = []
    monkeypatch.setattr(os, "kill", lambda pid, number: sent.append((pid, number)))
    next(processes.ending(lambda: [os.getpid(), os.getppid()], grace))
    assert sent == [(pid, number) for number in numbers for pid in (os.getppid(), os.getpid())]


@pytest.mark.parametrize("grace", [0, 0.05])
def test_a_shell_that_is_killed_does_not_run_its_next_line(monkeypatch, tmp_path, grace):
    kill, ignores_term = os.kill, "trap '' TERM; sleep 1000" if grace else "trap : TERM; sleep 1000"

    def kill_and_lose_the_core(pid, number):
        kill(pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(0.1)

    with subprocess.Popen(["bash", "-c", f"{ignores_term}; : > next"], cwd=tmp_path) as shell:
        (child,) = wait_until(lambda: processes.descendants([shell.pid]), "its child")
        monkeypatch.setattr(os, "kill", kill_and_lose_the_core)
        assert not processes.end(lambda: [child, shell.pid], grace)
    assert not (tmp_path / "next").exists()
