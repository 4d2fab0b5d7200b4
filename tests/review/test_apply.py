"""`plan`, `apply` and `drift` through the engine, on `local`."""

import signal

import pytest

from tests.rig.repository import Repository
from tests.rig.waiting import lose_folder, wait_until

LOCAL = {"infra": "local"}
HOOK = """
from dataclasses import replace

class Hook:
    @classmethod
    def validate_and_mutate(cls, request):
        return replace(request.task, envs={"TEAM": "ml"})
"""


@pytest.fixture
def repository(user):
    return Repository(user)


def declare(repository, name, *flags, **task):
    file = repository.user.task(f"{name}.yaml", **{"resources": LOCAL, **task})
    repository.user("plan", file, "-c", name, "--base", "HEAD", *flags)
    repository.commit()


def job_ids(user, name):
    return [job["id"] for job in user.json("queue", name)]


def test_a_job_starts_only_when_it_is_new_and_a_loss_needs_a_committed_line(repository, user):
    user.write("code/version", "1")
    task = {"workdir": "code", "secrets": {"TOKEN": None}, "run": 'echo "$TOKEN" > seen'}
    declare(repository, "dev", **task)
    assert "TOKEN" in user("apply", "-y", code=1).err and user.stacks() == []
    user.env["TOKEN"] = "hush-hush"
    applied = user("apply", "-y")
    user("logs", "dev", "1")
    assert user("ssh", "dev", "--", "cat sky_workdir/seen").out == "hush-hush\n"
    kept = (path.read_text() for path in (user.home / "state").rglob("*.json"))
    assert not any("hush" in text for text in (applied.out, applied.err, *kept))

    user.write("code/version", "2")
    assert "No changes" in user("apply").out and job_ids(user, "dev") == [1]

    repository.file("dev").rename(repository.file("lab"))
    repository.approve("delete dev")
    refused = user("apply", "-y", code=1)
    assert "delete dev" in refused.err and user.stacks() == ["dev"]
    repository.commit()
    user("apply", "-y")
    assert user.stacks() == ["lab"] and len(user.local_nodes()) == 1


@pytest.mark.soak
def test_what_was_stopped_or_taken_down_stays_so_until_its_own_files_change(repository, user):
    for name in ("gone", "lost", "stopped"):
        declare(repository, name, run="true")
    user("apply", "-y")
    user("stop", "stopped", "-y")
    user("down", "gone", "-y")
    lose_folder(next(node for node in user.local_nodes() if node.name.startswith("lost")))
    drifted = repository.plan("--detailed-exitcode", command="drift", code=3)
    assert [name for name, stack in drifted.items() if stack["changes"]] == ["lost"]
    declare(repository, "unrelated")
    assert user("apply", "-y").out.count("so it is left") == 3
    assert user.statuses("--refresh") == {"lost": "INIT", "stopped": "STOPPED", "unrelated": "UP"}
    for name in ("gone", "lost", "stopped"):
        declare(repository, name, run="echo new")
    assert "will be started" in user("apply", "-y").out
    assert set(user.statuses().values()) == {"UP"} and job_ids(user, "stopped") == [1, 2]
    assert job_ids(user, "gone") == job_ids(user, "lost") == [1]


@pytest.mark.soak
def test_only_the_projects_own_clusters_are_touched(repository, user, new_user):
    user("up", "-c", "mine", "--infra", "local", "-y", "--", "true")
    colleague = new_user()
    colleague.join_backend_of(user)
    colleague.env["SKYIAC_USER"] = "grace"
    colleague("up", "-c", "theirs", "--infra", "local", "-y", "--", "true")
    other = Repository(colleague, project_id="project2")
    declare(other, "elsewhere")
    colleague.task("elsewhere.yaml", resources=LOCAL, run="true")
    assert "Not committed: elsewhere.yaml" in colleague("apply", "-y", code=1).err
    other.commit()
    colleague("apply", "-y")

    for name in ("mine", "theirs", "elsewhere"):
        declare(repository, name)
    stacks = repository.plan()
    assert {name: [line[:-9] for line in stack["missing_approvals"]] for name, stack in stacks.items()} == {
        "elsewhere": ["adopt elsewhere"],
        "mine": [],
        "theirs": ["adopt theirs"],
    }
    user("apply", "-y", code=1)  # which takes over `mine` all the same
    for name in stacks:
        repository.file(name).unlink()
        repository.approve(f"delete {name}")
    repository.commit()
    user("apply", "-y")
    assert user.stacks() == ["elsewhere", "theirs"] and repository.plan() == {}


@pytest.mark.soak
def test_a_busy_cluster_is_named_and_a_saved_plan_holds_apply_to_it(repository, user):
    declare(repository, "a", run="sleep 1000", num_nodes=2)
    declare(repository, "b")
    user("plan", "--out", "../first.json")
    assert user.stacks() == []
    declare(repository, "b", num_nodes=2)
    assert "not the plan that was reviewed" in user("apply", "-y", "--plan", "../first.json", code=1).err
    assert user.stacks() == ["a"]
    declare(repository, "a", run="true", num_nodes=2)
    assert "job 1 will go on" in " ".join(repository.plan()["a"]["notes"])
    repository.file("a").unlink()
    assert "job 1 will be ended" in " ".join(repository.plan()["a"]["warnings"])


@pytest.mark.soak
@pytest.mark.parametrize("moment", ["Creating dev", "Job 1 is queued"])
def test_an_apply_that_is_killed_is_finished_by_the_next_with_one_job(repository, user, moment):
    declare(repository, "dev", run="echo ran >> runs")
    process = user.start("apply", "-y")
    next(line for line in process.stderr if moment.encode() in line)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: user("apply", "-y", code=None).code == 0, "a whole apply")
    user("logs", "dev")
    assert user("ssh", "dev", "--", "cat sky_workdir/runs").out == "ran\n"
    assert not repository.plan("--detailed-exitcode")["dev"]["changes"] and len(user.local_nodes()) == 1


def test_apply_refuses_a_state_that_would_be_lost_with_the_runner(repository, user):
    assert "lost with it" in user("apply", "-y", env={"GITHUB_ACTIONS": "true"}, code=2).err


@pytest.mark.soak
def test_a_job_that_cannot_be_submitted_revives_no_old_approval_and_no_cluster(repository, user):
    user.write("d/f", "")
    declare(repository, "dev", run="true", file_mounts={"~/d": "d", "~/d/f/g": "skyiac.yaml"})
    repository.approve("delete dev")  # of an earlier cluster
    repository.commit()
    assert "stays up" in user("apply", "-y", code=1).err and repository.plan()["dev"]["starts_job"]
    repository.file("dev").unlink()
    assert repository.plan()["dev"]["missing_approvals"] == ["delete dev"]
    repository.git("checkout", "stacks")
    user("down", "dev", "-y")
    assert "so it is left" in user("apply", "-y").out and user.stacks() == []


@pytest.mark.soak
def test_a_cluster_from_up_is_taken_over_as_it_is_and_only_by_its_project(repository, user, new_user):
    declare(repository, "dev", run="true")
    user("up", "dev.yaml", "-c", "dev", "-y")
    user("stop", "dev", "-y")
    other = Repository(new_user(), project_id="project2")
    other.user.join_backend_of(user)
    declare(other, "dev", run="true")
    assert other.plan()["dev"]["missing_approvals"][0].startswith("adopt dev ")
    user("apply", "-y")
    assert user.statuses() == {"dev": "STOPPED"}
    assert "skyiac apply" in user("start", "dev", "-y").err
    user.write("hook.py", HOOK)
    user.write("skyiac.yaml", "id: project1\nadmin_policy: hook.py:Hook\n")
    assert "No changes" in user("apply", "-y").out and job_ids(user, "dev") == [1]
