import flax.linen as nn
import pytest

from aajax.train.data_parallel import DataParallelStep


class Perceptron(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, train):
        features = nn.relu(nn.Dense(64, name="hidden")(images.reshape(len(images), -1)))
        return nn.Dense(self.classes)(features)


@pytest.fixture(scope="module")
def _quick_to_compile():
    """Makes every architecture a small perceptron."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aajax.train.classifier.build_model", lambda _, n, dtype: Perceptron(n))
        yield


@pytest.fixture
def interrupt_at(monkeypatch):
    """Gives a function that makes the next run stop before a step. It saves after every epoch."""
    monkeypatch.setattr("aajax.train.loop.CHECKPOINT_SHARE", 1e9)
    take_step, steps = DataParallelStep.__call__, []

    def interrupting(self, state, batch):
        if steps == [state.step]:
            steps.clear()
            raise KeyboardInterrupt
        return take_step(self, state, batch)

    monkeypatch.setattr(DataParallelStep, "__call__", interrupting)
    return steps.append
