"""What a raster's file says about its values is kept, or named in a warning."""

import io

import numpy as np
import pytest
import rasterio
from PIL import Image

import shardkit
from shardkit import InputError
from shardkit.errors import ShardkitWarning
from tests.support import rasters as write
from tests.support.packing import manifest, strict_warnings, write_files
from tests.support.rasters import array, cube

pytestmark = strict_warnings

CUBE = cube(6, 5, 3)
PLACE = {"crs": "EPSG:32610", "transform": rasterio.Affine(30, 0, 600_000, 0, -30, 4_200_000)}
MAP_INFO = "map info = {UTM, 1, 1, 600000, 4200000, 30, 30, 10, North, WGS-84, units=Meters}\n"


def scene(path, values=CUBE, **attributes):
    with rasterio.open(write.tiff(path, values, **PLACE), "r+") as file:
        for name, value in attributes.items():
            setattr(file, name, value)
    return path


@pytest.mark.parametrize("crs", ["EPSG:32611", "EPSG:32710", "EPSG:3857"])
def test_labels_in_another_coordinate_system_get_a_warning(folder, out, crs):
    labels = write.tiff(folder / "gt.tif", CUBE[:, :, :1], **PLACE | {"crs": crs})
    with pytest.warns(ShardkitWarning, match="another coordinate system"):
        shardkit.pack(scene(folder / "a.tif"), out, labels=labels)


def test_one_coordinate_system_may_be_spelled_in_two_ways(folder, out):
    header = write.envi(folder / "a.img", CUBE, more=MAP_INFO)
    assert shardkit.pack(header, out, labels=scene(folder / "gt.tif", CUBE[:, :, :1])).samples == 1


@pytest.mark.parametrize(
    ("first", "second", "fact"),
    [
        ("band names = {r, g, b}", "band names = {b, g, r}", "band_names"),
        ("wavelength = {400, 500, 600}", "wavelength = {400, 500, 900}", "wavelengths"),
        ("", "data offset values = {-1000, -1000, -1000}", "offset"),
        ("data gain values = {1, 1, 2}", "data gain values = {1, 1, 3}", "scale"),
        ("reflectance scale factor = 10000", "", "reflectance_scale_factor"),
    ],
)
@pytest.mark.parametrize("append", [False, True])
def test_scenes_that_mean_different_things_get_a_warning(folder, out, first, second, fact, append):
    a = write.envi(folder / "a.img", CUBE, more=first)
    b = write.envi(folder / "b.img", CUBE, more=second)
    if append:
        shardkit.pack(a, out)
    with pytest.warns(ShardkitWarning, match=f"differ in `{fact}`: .* in a, but .* in b"):
        shardkit.pack(b if append else folder, out, append=append)


def test_scenes_may_differ_in_calibration_and_in_what_they_state(folder, out):
    for n, more in enumerate(["wavelength = {400, 500, 600}", "wavelength = {401, 500, 599}", ""]):
        write.envi(folder / f"{n}.img", CUBE, more=more)
    assert shardkit.pack(folder, out).samples == 3


@pytest.mark.parametrize("internal", [True, False])
def test_a_validity_mask_gets_a_warning(folder, out, internal):
    path = scene(folder / "a.tif")
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), rasterio.open(path, "r+") as file:
        file.write_mask(CUBE[:, :, 0] > 9000)
    with pytest.warns(ShardkitWarning, match="validity mask"):
        shardkit.pack(folder, out)


def test_nodata_and_an_alpha_band_are_kept_in_silence(folder, out):
    write.tiff(folder / "a.tif", cube(6, 5, 4, "u1"), photometric="RGB", alpha="YES", nodata=7)
    write.tiff(folder / "b.tif", cube(6, 5, 4, "u1"), photometric="RGB", alpha="YES")
    for name in "ab":
        shardkit.pack(folder / f"{name}.tif", out / name)
        assert array(shardkit.Dataset(out / name)[0]).shape == (6, 5, 4)


def imagej(folder, planes, entries, keep=None):
    description = f"ImageJ=1.54f\nimages={len(planes)}\n{entries}\n"
    Image.fromarray(planes[0]).save(file := io.BytesIO(), "TIFF", description=description)
    return write_files(folder, {"s.tif": file.getvalue() + planes[1:keep].tobytes()}) / "s.tif"


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "<f4"])
def test_an_imagej_stack_with_one_page_has_all_its_planes(folder, out, dtype):
    planes = cube(4, 6, 5, dtype)
    shardkit.pack(imagej(folder, planes, "frames=4"), out)
    assert (array(shardkit.Dataset(out)[0]) == planes.transpose(1, 2, 0)).all()


@pytest.mark.parametrize(
    ("entries", "keep", "message"),
    [("channels=2\nslices=2", None, "2 channels x 2 slices"), ("slices=4", 2, "only the first")],
)
def test_what_an_imagej_stack_loses_is_named(folder, out, entries, keep, message):
    with pytest.warns(ShardkitWarning, match=message):
        shardkit.pack(imagej(folder, cube(4, 6, 5, "u1"), entries, keep), out)


@pytest.mark.parametrize(
    "listed",
    [
        "{\n; first, {old} = 3\n1, 0,\n  ; second\n1}",
        "{1, ; good, very\n0, 1}",
        "{1, 0, 1\n; the end}",
    ],
)
def test_comments_in_an_envi_list_are_left_out(folder, out, listed):
    more = f"bbl = {listed}\nfwhm = {listed}\nband names = {{a;x,\n; note\nb, c}}\n"
    shardkit.pack(write.envi(folder / "a.img", CUBE, more=more), out)
    source = manifest(out)["source"]
    assert (source["bad_bands"], source["fwhm"]) == ([2], [1, 0, 1])
    assert source["band_names"] == ["a;x", "b", "c"]


@pytest.mark.parametrize("listed", ["{400, 500}", "{400, 500 600, 700}"])
def test_a_garbled_envi_list_gets_a_warning(folder, out, listed):
    with pytest.warns(ShardkitWarning, match="`wavelength` does not list one number"):
        shardkit.pack(write.envi(folder / "a.img", CUBE, more=f"wavelength = {listed}"), out)


@pytest.fixture
def train(folder, tmp_path):
    path = scene(folder / "train.tif", descriptions=("red", "haze", "nir"))
    shardkit.pack(path, tmp_path / "train", drop_bands="2")
    return tmp_path / "train"


def test_like_drops_the_same_bands(folder, out, train):
    shardkit.pack(scene(folder / "val.tif"), out, like=train)
    assert (array(shardkit.Dataset(out)[0]) == CUBE[:, :, [0, 2]]).all()


@pytest.mark.parametrize(
    ("attributes", "options", "message"),
    [
        ({"descriptions": ("nir", "haze", "red")}, {}, "band_names.*'nir', 'red'"),
        ({"values": cube(6, 5, 4)}, {}, "`bands`: 2 in the dataset of --like, but 3 in val"),
        ({}, {"drop_bands": "1"}, "dropped_bands"),
    ],
)
def test_like_refuses_other_bands(folder, out, train, attributes, options, message):
    with pytest.raises(InputError, match=message):
        shardkit.pack(scene(folder / "val.tif", **attributes), out, like=train, **options)


def test_like_warns_of_other_units(folder, out, train):
    with pytest.warns(ShardkitWarning, match="differs from --like in `offset`"):
        shardkit.pack(scene(folder / "val.tif", offsets=(9, 9, 9)), out, like=train)


def test_like_must_hold_rasters(folder, out, tmp_path):
    shardkit.pack([{"npy": np.zeros(3)}], tmp_path / "other")
    with pytest.raises(InputError, match="holds no rasters"):
        shardkit.pack(scene(folder / "val.tif"), out, like=tmp_path / "other")
