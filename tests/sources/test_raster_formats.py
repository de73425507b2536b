import hashlib
import http.server
import os
import threading
import warnings

import h5py
import numpy as np
import pytest
import rasterio

import shardkit
from shardkit import InputError
from shardkit.errors import ShardkitWarning
from tests.support import rasters as write
from tests.support.packing import manifest, strict_warnings, write_files
from tests.support.rasters import array, check_patches, cube

pytestmark = strict_warnings

CHW = ("band", "y", "x")
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}
CUBE = cube(40, 50, 11)


def chw(values):
    return values.transpose(2, 0, 1)


FORMATS = {
    "BIL": lambda at, v: write.envi(at / "s.bil", v),
    "BSQ, big-endian": lambda at, v: write.envi(at / "s.img", v, "bsq", big_endian=True),
    "BIP, offset": lambda at, v: write.envi(at / "s", v, "bip", offset=129),
    "BIL, a sensor's suffix": lambda at, v: write.envi(at / "s.rfl", v).with_suffix(".rfl"),
    "TIFF by pixel": lambda at, v: write.tiff(at / "s.tif", v, endianness="big"),
    "TIFF by band": lambda at, v: write.tiff(at / "s.tif", v, interleave="band", **TILED),
    "TIFF by page": lambda at, v: write.tiff_pages(at / "s.tif", v),
    "HDF5": lambda at, v: write.hdf5(at / "s.h5", v.astype(">i2")),
    "HDF5, named": lambda at, v: write.hdf5(at / "s.h5", chw(v)[None], ("time", *CHW)),
    "HDF5, chunks": lambda at, v: write.hdf5(
        at / "s.nc", v.transpose(1, 2, 0), ("lon", "z", "lat"), chunks=(7, 3, 9), compression=1
    ),
    "NetCDF 3": lambda at, v: write.netcdf3(at / "s.nc", chw(v)),
    "NetCDF 3, records": lambda at, v: write.netcdf3(at / "s.nc", chw(v), records=True),
    "MATLAB 5": lambda at, v: write.mat5(at / "s.mat", cube=v, mask=v[:, :, 0], title="a"),
    "MATLAB 7.3": lambda at, v: write.mat73(at / "s.mat", v),
    "MATLAB 7.3, chunks": lambda at, v: write.mat73(at / "s.mat", v, compression=1),
    "npy": lambda at, v: write.npy(at / "s.npy", v.astype(">i2")),
    "npy, Fortran": lambda at, v: write.npy(at / "s.npy", np.asfortranarray(v)),
    "Zarr": lambda at, v: write.zarr(at / "s.zarr", v.astype(">i2"), (16, 16, 4)),
    "Zarr group": lambda at, v: write.zarr(
        at / "s.zarr", chw(v), (4, 9, 30), "cube", _ARRAY_DIMENSIONS=CHW
    ),
}


def scene(out):
    [sample] = shardkit.Dataset(out)
    return array(sample)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_exact_values(folder, out, format):
    path = FORMATS[format](folder, CUBE)
    packed = shardkit.pack(path, out)
    np.testing.assert_array_equal(scene(out), CUBE, strict=True)
    assert "40 x 50 x 11 int16" in packed.summary[0]
    shardkit.pack(folder, out, patch=7, tile=16, drop_bands="1,9-10", overwrite=True)
    kept = np.delete(CUBE, [0, 8, 9], 2)
    assert len(check_patches(out, {"s": kept, "s.rfl": kept}, 7)) == 5 * 6


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "TIFF by page"])
def test_a_cut_off_file_is_an_error(folder, out, format):
    path = FORMATS[format](folder, CUBE)
    data = max((each for each in folder.rglob("*") if each.is_file()), key=os.path.getsize)
    os.truncate(data, data.stat().st_size * 3 // 4)
    with pytest.raises(InputError, match=str(folder / "s")):
        shardkit.pack(path, out, patch=10)
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "c8", "i8"])
def test_envi_types(folder, out, dtype):
    values = cube(dtype=dtype)
    shardkit.pack(write.envi(folder / "s.dat", values, big_endian=True).with_suffix(".dat"), out)
    np.testing.assert_array_equal(scene(out), values, strict=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("interleave = bil", "", "`interleave` is missing"),
        ("data type = 2", "data type = 7", "`data type` is '7'"),
        ("samples = 50", "samples = -1", "`samples` is '-1'"),
        ("samples = 50", "samples = 51", "cut off: it has 44,000 bytes.*need 44,880"),
        ("byte order = 0", "byte order = 0\nfile compression = 1", "file compression"),
    ],
)
def test_a_wrong_envi_header(folder, out, old, new, message):
    header = write.envi(folder / "s.img", CUBE)
    header.write_text(header.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        shardkit.pack(header, out)


def test_an_envi_header_needs_one_data_file_that_it_describes_whole(folder, out):
    header = write.envi(folder / "s.img", CUBE)
    (folder / "s.raw").write_bytes((folder / "s.img").read_bytes() * 2)
    with pytest.raises(InputError, match=r"s\.img, s\.raw"):
        shardkit.pack(header, out)
    with pytest.warns(ShardkitWarning, match="describes only 44,000"):
        shardkit.pack(folder / "s.raw", out)
    for name in ("s.img", "s.raw"):
        (folder / name).unlink()
    with pytest.raises(InputError, match="no data file"):
        shardkit.pack(header, out, overwrite=True)


def test_envi_metadata(folder, out):
    more = (
        "Wavelength = {\r\n 400.5, 500,\r\n 600 }\r\nwavelength units = nm\nbbl = {0, 0, 1}\n"
        "data ignore value = -9999\nmap info = {UTM, 1, 1, 5000, 7000, 30, 30, 33, North, WGS-84}\n"
    )
    header = write.envi(folder / "s.img", cube(bands=3), more=more)
    assert "--drop-bands 1-2" in shardkit.pack(header, out).summary[1]
    shardkit.pack(header, out, drop_bands=[2], overwrite=True)
    source = manifest(out)["source"]
    assert (source["wavelengths"], source["wavelength_units"]) == ([400.5, 600], "nm")
    assert (source["nodata"], source["bands"], source["dropped_bands"]) == (-9999, 2, [2])
    assert rasterio.CRS.from_wkt(source["crs"]).to_epsg() == 32633
    assert source["scenes"][0]["transform"] == [30, 0, 5000, 0, -30, 7000]


def test_tiff_values_are_neither_scaled_nor_masked(folder, out):
    values = cube(dtype="f4")
    values[0, 0] = np.nan
    transform = rasterio.Affine(2, 0, 10, 0, 2, 20)
    path = write.tiff(folder / "s.tif", values, nodata=np.nan, crs="EPSG:4326", transform=transform)
    with rasterio.open(path, "r+") as dataset:
        dataset.scales = [0.5] * 11
    shardkit.pack(path, out)
    np.testing.assert_array_equal(scene(out), values, strict=True)
    source = manifest(out)["source"]
    assert (source["nodata"], source["scale"]) == ("nan", [0.5] * 11)
    assert source["scenes"][0]["transform"] == [2, 0, 10, 0, 2, 20]


def test_a_zarr_group_with_coordinates_and_labels(folder, out):
    path = write.zarr(
        folder / "s.zarr",
        chw(CUBE)[None],
        (1, 11, 20, 20),
        "cube",
        _ARRAY_DIMENSIONS=("time", *CHW),
    )
    write.zarr(path, CUBE[:, :, 0] > 9000, (40, 50), "mask", _ARRAY_DIMENSIONS=["y", "x"])
    for name, size in {"y": 40, "x": 50, "wavelength": 11}.items():
        write.zarr(path, np.arange(size) * -2.0, (size,), name, _ARRAY_DIMENSIONS=[name])
    shardkit.pack(path, out, labels=path, patch=10)
    check_patches(out, {"s": CUBE}, 10, {"s": CUBE[:, :, 0] > 9000})
    source = manifest(out)["source"]
    assert source["wavelengths"] == list(range(0, -22, -2))
    assert source["scenes"][0]["transform"] == [-2, 0, 1, 0, -2, 1]


def test_cmyk_is_not_converted(folder, out):
    values = cube(bands=4, dtype="u1")
    shardkit.pack(write.tiff(folder / "s.tif", values, photometric="CMYK"), out)
    np.testing.assert_array_equal(scene(out), values, strict=True)


def test_an_ambiguous_variable_lists_the_choices(folder, out):
    write.hdf5(folder / "s.h5", CUBE, name="a/radiance")
    write.hdf5(folder / "s.h5", CUBE + 1, name="b/error")
    for options in ({}, {"variable": "radiant"}):
        with pytest.raises(InputError, match=r"--variable.*a/radiance \(40 x 50 x 11\), b/error"):
            shardkit.pack(folder, out, **options)
    shardkit.pack(folder, out, variable="error")
    np.testing.assert_array_equal(scene(out), CUBE + 1)


def test_unnamed_axes(folder, out):
    path = write.npy(folder / "s.npy", chw(CUBE))
    with pytest.warns(ShardkitWarning, match="--axes chw"):
        assert "11 x 40 x 50" in shardkit.pack(path, out).summary[0]
    shardkit.pack(path, out, axes="chw", overwrite=True)
    np.testing.assert_array_equal(scene(out), CUBE)


@pytest.mark.parametrize("values", [np.ones(5), np.ones((2, 3, 4, 5)), np.array([[None]])])
def test_an_array_that_is_no_raster(folder, out, values):
    with pytest.raises(InputError, match=r"s\.npy.*expected"):
        shardkit.pack(write.npy(folder / "s.npy", values), out, from_="raster")


def test_values_that_may_be_missing_are_not_zeros_in_silence(folder, out):
    with h5py.File(folder / "s.h5", "w") as root:
        layout = h5py.VirtualLayout((4, 4), "i2")
        layout[:] = h5py.VirtualSource("gone.h5", "data", (4, 4))
        root.create_virtual_dataset("data", layout)
    with pytest.raises(InputError, match="lies in other files"):
        shardkit.pack(folder / "s.h5", out)
    (write.zarr(folder / "s.zarr", CUBE, (20, 25, 11)) / "1.1.0").unlink()
    with pytest.warns(ShardkitWarning, match="3 of its 4 chunks"):
        shardkit.pack(folder / "s.zarr", out)


def test_no_file_makes_gdal_fetch_a_url(folder, out):
    requests = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline)
            return False

    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.tif"
        vrt = (
            '<VRTDataset rasterXSize="50" rasterYSize="40"><Metadata>'
            '<MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata><VRTRasterBand band="1">'
            f"<SimpleSource><SourceFilename>/vsicurl/{url}</SourceFilename></SimpleSource>"
            "</VRTRasterBand></VRTDataset>"
        ).encode()
        write_files(folder, dict.fromkeys(["v.vrt", "v.tif", "s.tif.msk", "s.tif.ovr"], vrt))
        for name in ("v.vrt", "v.tif"):
            with pytest.raises(InputError, match="is a VRT"):
                shardkit.pack(folder / name, out, from_="raster")
        warnings.filterwarnings("ignore", ".*/s.tif has a validity mask")
        pam = f"<PAMDataset><SRS>{url}</SRS></PAMDataset>".encode()
        write_files(folder, {"s.tif.aux.xml": pam})
        more = f"map info = {{UTM,1,1,0,0,1,1,33,North}}\ncoordinate system string = {{{url}}}\n"
        for path in (
            write.tiff(folder.parent / "s.tif", CUBE).rename(folder / "s.tif"),
            write.zarr(folder / "z.zarr", CUBE, (40, 50, 11), _CRS={"url": url}),
            write.envi(folder / "e.img", CUBE, more=more),
        ):
            shardkit.pack(path, out, overwrite=True)
            np.testing.assert_array_equal(scene(out), CUBE)
        server.shutdown()
    assert requests == []


def test_the_public_samples(public_samples, expected, out):
    warnings.filterwarnings("ignore", ".*corn-kernel.* gives no byte order")
    warnings.filterwarnings("ignore", ".*goes.tif has a validity mask")
    checked = 0
    for name, entry in expected.items():
        if not name.startswith("rasters/"):
            continue
        for variable, facts in entry.get("variables", {None: entry}).items():
            if "shape_hwc" not in facts:
                continue
            shardkit.pack(public_samples / name, out, variable=variable, overwrite=True)
            values = scene(out)
            assert [list(values.shape), values.dtype.name] == [facts["shape_hwc"], facts["dtype"]]
            if facts.get("compression") == "JPEG":
                assert values.sum() == pytest.approx(facts["sum"], rel=1e-4)
            else:
                assert hashlib.sha256(values).hexdigest() == facts["sha256_c_order_le"], name
            if attributes := facts.get("attrs"):
                source = manifest(out)["source"]
                assert source["nodata"] == attributes["_FillValue"]
                assert source.get("scale") == attributes.get("scale_factor")
            checked += 1
    assert checked >= 22


def test_a_public_cube_with_its_mask_and_wavelengths(public_samples, out):
    path = public_samples / "rasters/an_hsi_image_sub_for_demo.mat"
    shardkit.pack(path, out, labels=path)
    assert array(shardkit.Dataset(out)[0], "label.npy").sum() == 3884
    assert sum(manifest(out)["source"]["wavelengths"]) == pytest.approx(50801.799898)
