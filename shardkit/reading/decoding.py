"""WebDataset's decoders, less those that would run code from the data."""

from functools import partial
from typing import Any, NoReturn

from webdataset import autodecode, filters

from shardkit.errors import InputError, ShardkitError
from shardkit.format.pixels import warn_if_clipped
from shardkit.format.samples import Sample

_RUNS_CODE = ("pkl", "pickle", "pyd", "pth")


class Decoder(autodecode.Decoder):  # type: ignore[misc]
    """With `values`, for a table, it decodes bytes and leaves all else as it is."""

    def __init__(self, handlers: list[Any], values: bool, **options: Any) -> None:
        super().__init__(handlers, **options)
        self._values = values
        # Handlers run in order, so one that the caller gave for such a field still comes first.
        self.handlers: list[Any] = list(map(_guarded, self.handlers))

    def decode(self, sample: Sample) -> Sample:
        encoded = sample
        if self._values:
            encoded = {name: value for name, value in sample.items() if isinstance(value, bytes)}
        try:
            return {**sample, **super().decode(encoded)}
        except autodecode.DecodingError as error:
            if isinstance(error.__cause__, ShardkitError):
                raise error.__cause__ from None
            # WebDataset's error has no message, and a worker passes on nothing else.
            key = sample.get("__key__")
            error.args = (f"Field {error.k!r} of sample {key!r}: {error.__cause__!r}",)
            raise


def safe_xdecoders() -> list[tuple[str, Any]]:
    return [
        (pattern, _refuse_pyd if decoder is filters.decode_pickle else decoder)
        for pattern, decoder in filters.default_decoders
    ]


def _guarded(handler: Any) -> Any:
    if isinstance(handler, autodecode.ImageHandler):
        return partial(_image_with_warning, handler)
    return _basic_but_safe if handler is autodecode.basichandlers else handler


def _image_with_warning(handler: Any, field: str, data: bytes) -> Any:
    if (image := handler(field, data)) is not None:
        warn_if_clipped(field.removeprefix("."), data)
    return image


def _basic_but_safe(field: str, data: bytes) -> Any:
    suffix = field.rpartition(".")[2]
    if suffix in _RUNS_CODE:
        _refuse(suffix)
    return autodecode.basichandlers(field, data)


def _refuse_pyd(_: object) -> NoReturn:
    _refuse("pyd")


def _refuse(suffix: str) -> NoReturn:
    raise InputError(
        f"Decoding a `{suffix}` field runs code from the data. If you trust the data, pass a "
        f'decoder for it: decode(webdataset.handle_extension("{suffix}", your_function)).'
    )
