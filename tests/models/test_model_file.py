import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from al_lightning import SavedModel
from al_lightning.models.saved_model import read_model, save_model
from al_lightning.tasks import Classification
from al_lightning.tasks.networks import network

PATH, SHAPE = Path("model.pt"), [1, 16, 16]
OLD = Path(__file__).parents[1] / "releases/release_2/embeddings/out/model.pt"


def saved(dtype=torch.float32, **reading):
    trained = network("cnn", SHAPE, 2).to(dtype).eval()
    save_model(PATH, "cnn", trained, task=Classification.of(["é", "b"]), shape=SHAPE, **reading)
    return trained


def save_as_version_2(content):
    torch.save(content | {"version": 2}, PATH)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("version", [2, 3])
def test_weights_of_any_precision_and_layout_come_back(dtype, version):
    trained, images = saved(dtype), torch.rand(3, *SHAPE)
    if version == 2:
        save_as_version_2(read_model(PATH) | {"weights": dict(trained.state_dict())})
    assert_close(read_model(PATH)["weights"], dict(trained.state_dict()), rtol=0, atol=0)
    assert_close(SavedModel(PATH).probabilities(images), trained.float()(images).softmax(dim=1))


def test_the_file_holds_only_arrays_and_json_and_takes_more_of_both():
    tied = torch.arange(6).view(2, 3)
    trees = {"left/0": tied.T, "right": tied, "none": torch.empty(0), "flag": torch.tensor(True)}
    values = {"decimal": ",", "nested": [{"scale": 0.1 + 0.2, "name": None}], "empty": {}}
    saved(trees=trees, **values)
    found = read_model(PATH)
    assert_close(found["trees"], trees)
    assert {key: found[key] for key in values} == values
    with safe_open(PATH, "np") as file:
        assert json.loads(file.metadata()["values"])["classes"] == ["é", "b"]
        assert file.get_tensor("trees/right").tolist() == tied.tolist()


def test_a_newer_version_is_refused():
    save_file({"anything": torch.zeros(1)}, PATH, {"version": "4"})
    with pytest.raises(ValueError, match=r"model.pt has format version 4.*Upgrade"):
        SavedModel(PATH)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("damage", ["empty", "cut", "a weight", "a class"])
def test_a_damaged_file_is_refused(is_old, damage):
    shutil.copy(OLD, PATH) if is_old else saved()
    whole, last = PATH.read_bytes(), max(read_model(PATH)["weights"].values(), key=torch.numel)
    number, name = last.flatten()[0].numpy().tobytes(), b"dog" if is_old else b"00e9"
    changes = {"a weight": (number, bytes(4)), "a class": (name, name[:-1] + b"8")}
    cuts = {"empty": b"", "cut": whole[:-30]}
    PATH.write_bytes(whole.replace(*changes[damage]) if damage in changes else cuts[damage])
    with pytest.raises(ValueError, match=r"model.pt is not a model file, or is damaged"):
        SavedModel(PATH)


def test_the_files_of_other_programs_are_refused():
    saved()
    arrays = {name: tensor.clone() for name, tensor in load_file(PATH).items()}
    for write in (save_file, torch.save):
        write(arrays, PATH)
        with pytest.raises(ValueError, match="is not a model file"):
            SavedModel(PATH)


def test_an_old_file_can_call_nothing_and_needs_no_torch_load(monkeypatch):
    class Touches:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    monkeypatch.delattr(torch, "load")
    save_as_version_2(read_model(OLD) | {"classes": Touches()})
    with pytest.raises(ValueError, match="is not a model file"):
        SavedModel(PATH)
    assert not Path("touched").exists()
