import pytest
from harness import REPOSITORY

from hillclimbd.model.documents import parse_mapping
from hillclimbd.model.machine import MachineSettings
from hillclimbd.strategies import SettingsWithStrategies


@pytest.mark.parametrize(
    ("name", "model"),
    [("hillclimb.yaml", SettingsWithStrategies), ("hillclimbd.yaml", MachineSettings)],
)
def test_the_example_files_hold_the_defaults(name, model):
    path = REPOSITORY / "config" / name
    assert (
        model.model_validate(parse_mapping(path.read_bytes(), name)).model_dump()
        == model().model_dump()
    )
