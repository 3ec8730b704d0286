from collections import namedtuple
from contextlib import closing

import jax.numpy as jnp
import numpy as np
import pytest

from gleason_jax.common.errors import UsageError
from gleason_jax.training import checkpoints
from gleason_jax.training.checkpoints import Checkpoints

Saved = namedtuple("Saved", "mean count variance")
SAVED = Saved(jnp.arange(6.0).reshape(2, 3), jnp.array(7), jnp.arange(6.0, 12).reshape(2, 3))


@pytest.fixture
def saved(tmp_path):
    with closing(Checkpoints(tmp_path)) as writing:
        writing.save(5, SAVED)
    with closing(Checkpoints(tmp_path)) as reading:
        yield reading


def test_arrays_find_their_names_in_a_state_of_another_order(saved):
    like = namedtuple("Reordered", "variance mean count")(jnp.zeros((2, 3)), jnp.zeros((2, 3)), jnp.array(0))
    found = saved.restore(saved.last_step(), like)
    for name, expected in SAVED._asdict().items():
        np.testing.assert_array_equal(getattr(found, name), expected, strict=True)


@pytest.mark.parametrize(
    ("like", "named"),
    [
        (namedtuple("Renamed", "average count variance")(*SAVED), "average"),
        (SAVED._replace(mean=jnp.zeros((3, 2))), "mean"),
        (SAVED._replace(count=jnp.zeros(())), "count"),
        ({"mean": SAVED.mean, "count": SAVED.count}, "variance"),
    ],
)
def test_other_arrays_are_refused_by_name(saved, like, named):
    with pytest.raises(UsageError, match=f"the array {named},"):
        saved.restore(5, like)


def test_a_newer_format_is_refused(saved, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 1)
    with pytest.raises(UsageError, match="newer release"):
        saved.restore(5, SAVED)


def test_a_damaged_checkpoint_is_named_and_kept(saved, tmp_path):
    for path in (files := list(tmp_path.glob("5/default/**/d/*"))):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(UsageError, match=f"{tmp_path / '5'} cannot be restored"):
        saved.restore(5, SAVED)
    assert all(path.exists() for path in files)
