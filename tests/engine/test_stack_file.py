import pytest

from skyiac.clouds import CLOUDS
from skyiac.core.errors import SkyiacError
from skyiac.core.model import Accelerator, ClusterSpec
from skyiac.engine import stack_file
from tests.rig.user import CHECKOUT


def test_a_spec_is_read_back_whatever_pulumi_adds(tmp_path):
    spec = ClusterSpec("ssh", "007", 3, (Accelerator("L4", 0.5), Accelerator("T4")))
    stack_file.write(tmp_path / "file", spec, {}, {"encryptionsalt": "v1:abc"})
    assert stack_file.read_spec(tmp_path / "file") == spec == ClusterSpec.from_data(spec.to_data())


def test_a_newer_format_says_to_upgrade(tmp_path):
    (tmp_path / "file").write_text("config: {'skyiac:cluster': {version: 2, novelty: 1}}")
    with pytest.raises(SkyiacError, match="format 2") as failure:
        stack_file.read_spec(tmp_path / "file")
    assert failure.value.hint == "Upgrade skyiac."


@pytest.mark.parametrize("cloud", CLOUDS)
def test_every_cloud_has_an_example(cloud):
    assert stack_file.read_spec(stack_file.path_in(CHECKOUT / "stacks", cloud)).cloud == cloud
