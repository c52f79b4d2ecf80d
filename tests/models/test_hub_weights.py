"""Which weight files are fetched from the hub."""

import json
import shutil

import safetensors.numpy

from tests.models import test_hub
from tests.models.hub_server import NAME
from trainer.inference import saved
from trainer.models import hub

server, bert = test_hub.server, test_hub.bert


def test_only_the_shards_in_the_index_are_downloaded(server, bert):
    names = safetensors.numpy.load_file(bert / "model.safetensors")
    shutil.copy(bert / "model.safetensors", bert / "model_old.safetensors")
    (bert / "model.safetensors").rename(bert / "part-1.safetensors")
    index = {"weight_map": dict.fromkeys(names, "part-1.safetensors")}
    (bert / "model.safetensors.index.json").write_text(json.dumps(index))
    server.push(bert)
    assert saved.read_snapshot(saved.read(NAME)).weights.keys() == names.keys()
    fetched = hub.folder(NAME, weights=True).glob("*.safetensors")
    assert [file.name for file in fetched] == ["part-1.safetensors"]
