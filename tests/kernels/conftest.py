import pytest

from tests import support
from trainer.kernels import library


@pytest.fixture(autouse=True)
def _built():
    if not library.installed():
        support.unavailable("the fused kernels are not built: run `trainer install-horovod`")
