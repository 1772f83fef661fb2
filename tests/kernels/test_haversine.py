"""Which columns `haversine` takes for the latitude and the longitude."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import normal

import chunkdist


@pytest.mark.parametrize("names", [("lons", "lats"), ("XLONG", "XLAT"), ("reclong", "reclat")])
def test_haversine_takes_an_array_in_the_order_of_the_named_side(names):
    df = pd.DataFrame([[120.0, 2], [121, 2]], columns=names)
    apart = 2 * 6371.0088 * np.arcsin(np.cos(np.radians(2)) * np.sin(np.radians(0.5)))
    expected = [[0, apart], [apart, 0]]
    for data, other in [(df, df.to_numpy()), (df.to_numpy(), df)]:
        with pytest.warns(UserWarning, match="has no column names"):
            assert_allclose(chunkdist.pairwise(data, "haversine", other=other), expected)


def test_a_guess_at_the_latitude_is_told():
    df = pd.DataFrame({"Länge": [13.4, 11.6], "Breite": [52.5, 48.1]})
    with pytest.warns(UserWarning, match="takes 'Länge' for the latitude"):
        df.dist.pairwise("haversine")


X = normal(8, 3)


@pytest.mark.parametrize("names", [("a", "flat"), ("north", "plateau")])
@pytest.mark.filterwarnings("ignore:.*haversine takes")
def test_a_name_that_only_contains_lat_is_no_latitude(names):
    df = pd.DataFrame([[60.0, 0], [60, 180]], columns=names)
    assert_allclose(df.dist.condensed("haversine"), [np.pi / 3 * 6371.0088])


@pytest.mark.parametrize(
    ("names", "kind"), [(("pickup_lat", "dropoff_lat"), "lat"), (("lon", "Longitude"), "long")]
)
def test_two_latitudes_or_two_longitudes_are_refused(names, kind):
    with pytest.raises(ValueError, match=f"both {kind}itudes"):
        pd.DataFrame(X[:, :2], columns=names).dist.pairwise("haversine")
